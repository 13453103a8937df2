// The softmax of a row of fragments, a tile at a time.
//
// A weight is exp2(score * factor - offset) in one FMA, where the offset is the line's top times the factor. That
// product is rounded, so a top that is far from zero is subtracted from the scores first, and its offset is 0.
#pragma once

#include <cmath>

#include "ops/attention/problem.hpp"
#include "tile/chained/fragments.hpp"

namespace cw::attention {

// Of some of a query's keys: the top score, and relative to it the total of the weights and a weighted sum.
struct Partial {
    float top, total, sum;

    [[nodiscard]] CW_DEVICE float origin() const { return top == -INFINITY ? 0 : top; }
    CW_DEVICE void add(const Partial& other) {
        const float before = top;
        top = fmaxf(top, other.top);
        const float ours = fast_exp2((before - origin()) * log2_e), theirs = fast_exp2((other.top - origin()) * log2_e);
        total = total * ours + other.total * theirs;
        sum = sum * ours + other.sum * theirs;
    }
    [[nodiscard]] CW_DEVICE float normalised() const { return total == 0 ? 0 : sum * fast_reciprocal(total); }
    [[nodiscard]] CW_DEVICE float log_sum_exp() const { return origin() + fast_log2(total) * ln_2; }
};

// `unit` is that of the scores (see Scoring::unit), and `factor` is that times log2(e).
template <class Fragment>
class RunningSoftmax {
  public:
    using PerLine = Vector<float, Fragment::lines>;

    CW_DEVICE RunningSoftmax() {
        CW_UNROLL
        for (int line = 0; line < Fragment::lines; ++line) {
            top_[line] = -INFINITY;
            total_[line] = 0;
        }
    }

    // Turns scores into weights. Returns what the sums of earlier tiles must be multiplied by.
    template <class Sums, int Count>
    CW_DEVICE PerLine advance(Sums (&scores)[Count], float factor) {
        const PerLine shrink = raise(lane_tops(scores), factor);
        PerLine line_offsets = offsets(factor);
        // At most one pass: the body of an `if` would be predicated, and take its issue slots every time.
        CW_NO_UNROLL
        while (ballot(any_is_far(line_offsets)) != 0) subtract_far_tops(scores, line_offsets);
        weigh(scores, line_offsets, factor);
        return shrink;
    }

    // The steps of `advance`, for a kernel that skips some of them while it can.

    template <class Sums, int Count>
    [[nodiscard]] CW_DEVICE PerLine lane_tops(const Sums (&scores)[Count]) const {
        PerLine tops = top_;
        for_each_element<Fragment, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            tops[Fragment::slot(element)] = fmaxf(tops[Fragment::slot(element)], scores[column][element]);
        });
        return tops;
    }

    // Whether one of this lane's weights would pass 8 if the tops stayed as they are.
    [[nodiscard]] CW_DEVICE bool is_outgrown(const PerLine& lane_tops, float factor) const {
        return fmaxf(lane_tops[0] - top_[0], lane_tops[last] - top_[last]) * factor > 3;
    }

    CW_DEVICE PerLine raise(const PerLine& lane_tops, float factor) {
        PerLine shrink;
        CW_UNROLL
        for (int line = 0; line < Fragment::lines; ++line) {
            const float before = top_[line];
            top_[line] =
                Fragment::across_line(lane_tops[line], [](float first, float second) { return fmaxf(first, second); });
            shrink[line] = fast_exp2((before - origin(line)) * factor);
            total_[line] *= shrink[line];
        }
        return shrink;
    }

    [[nodiscard]] CW_DEVICE PerLine offsets(float factor) const {
        PerLine products;
        CW_UNROLL
        for (int line = 0; line < Fragment::lines; ++line) products[line] = origin(line) * factor;
        return products;
    }

    static CW_DEVICE bool any_is_far(const PerLine& offsets) {
        return is_far(fmaxf(fabsf(offsets[0]), fabsf(offsets[last])));
    }

    template <class Sums, int Count>
    CW_DEVICE void subtract_far_tops(Sums (&scores)[Count], PerLine& offsets) const {
        PerLine taken;
        CW_UNROLL
        for (int line = 0; line < Fragment::lines; ++line) {
            taken[line] = is_far(offsets[line]) ? top_[line] : 0;
            if (is_far(offsets[line])) offsets[line] = 0;
        }
        for_each_element<Fragment, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            scores[column][element] -= taken[Fragment::slot(element)];
        });
    }

    template <class Sums, int Count>
    CW_DEVICE void weigh(Sums (&scores)[Count], const PerLine& offsets, float factor) {
        PerLine total = total_;
        for_each_element<Fragment, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            const int line = Fragment::slot(element);
            const float weight = weight_of(scores[column][element], offsets[line], factor);
            scores[column][element] = weight;
            total[line] += weight;
        });
        total_ = total;
    }

    // The same an element at a time, for a kernel that places each among its products.
    static CW_DEVICE float weight_of(float score, float offset, float factor) {
        return fast_exp2(fmaf(score, factor, -offset));
    }
    CW_DEVICE void count(float weight, int line = 0) { total_[line] = opaque(total_[line] + weight); }
    // The score whose weight is 8: see is_outgrown.
    [[nodiscard]] CW_DEVICE float limit(int line, float factor) const {
        return top_[line] + 3 * fast_reciprocal(factor);
    }

    template <class Sums, int Count>
    static CW_DEVICE void rescale(Sums (&sums)[Count], const PerLine& shrink) {
        for_each_element<Fragment, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            sums[column][element] *= shrink[Fragment::slot(element)];
        });
    }

    // The score whose weight is 1.
    [[nodiscard]] CW_DEVICE float origin(int line) const { return top_[line] == -INFINITY ? 0 : top_[line]; }
    // By the whole wave.
    [[nodiscard]] CW_DEVICE float total(int line) const {
        return Fragment::across_line(total_[line], [](float first, float second) { return first + second; });
    }

    // Writes the log-sum-exp, if there is a matrix for it, and returns what normalises the sums. One of two columns is
    // a split's: it gets the top and the total, and the sinks wait for the sum of the splits.
    template <class Rows>
    [[nodiscard]] CW_DEVICE PerLine finish(const Rows& lse, const Rows& sinks, float unit, float gain) const {
        const int lane = lane_index<Fragment::Arch::wave_size>();
        PerLine factors;
        CW_UNROLL
        for (int line = 0; line < Fragment::lines; ++line) {
            const int row = Fragment::own(lane, 2 * line);
            Partial all{top_[line] * unit, total(line), gain};
            if (sinks.present() && lse.columns != 2 && row < sinks.rows)
                all.add({load_constant<float>(sinks.at(row, 0)), 1, 0});
            factors[line] = all.normalised();
            if (!lse.present() || Fragment::other(lane, 0) != 0 || row >= lse.rows) continue;
            if (lse.columns == 2) {
                store(lse.at(row, 0), Vector<float, 2>{all.top, all.total});
            } else {
                store(lse.at(row, 0), all.log_sum_exp());
            }
        }
        return factors;
    }

  private:
    static constexpr int last = Fragment::lines - 1;
    static_assert(Fragment::lines <= 2);

    static CW_DEVICE bool is_far(float offset) { return fabsf(offset) > far_score * log2_e; }

    PerLine top_;
    PerLine total_; // of this lane's elements alone
};

} // namespace cw::attention
