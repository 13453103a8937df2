// All that happens to scores between two products, on a row of squares in any layout. Every kernel shares it.
//
// Plain kernels leave the products unscaled and fold the scale into the exponent's one FMA. Kernels with extras form
// the true score. If that is far from zero they subtract before they multiply, so that a bias near the type's lowest
// value cannot overflow.
#pragma once

#include <cmath>
#include <numbers>

#include "ops/attention/dropout.hpp"
#include "ops/attention/geometry.hpp"
#include "ops/attention/reread.hpp"

namespace cw::attention {

constexpr float log2_e = std::numbers::log2e_v<float>;

template <class Square, int Count, class Visit>
CW_DEVICE void for_each_element(const Visit& visit) {
    CW_UNROLL
    for (int column = 0; column < Count; ++column) {
        CW_UNROLL
        for (int element = 0; element < Square::per_lane; ++element) visit(column, element);
    }
}

// Where a row of squares lies.
template <class Square, bool OwnsKeys, bool Extras>
struct ScoreRow {
    const Inputs& in; // the kernel's own parameter, not a copy
    const Band& band;
    int batch;
    int head;
    int first_own;
    int first_other;

    // Turns products into masked scores. `bias` is a tile of queries by keys, with these own lines from `bias_line` on.
    template <class Sums, int Count, class BiasTile>
    CW_DEVICE void finish(Sums (&scores)[Count], BiasTile& bias, int bias_line) const {
        adjust(scores, bias, bias_line);
        hide(scores, -INFINITY);
    }

    // The same but for the mask.
    template <class Sums, int Count, class BiasTile>
    CW_DEVICE void adjust([[maybe_unused]] Sums (&scores)[Count], [[maybe_unused]] BiasTile& bias,
                          [[maybe_unused]] int bias_line) const {
        if constexpr (Extras) {
            scale_and_add_bias(scores, bias, bias_line);
            if (in.slopes.present()) add_alibi(scores);
        }
    }

    template <class Sums, int Count>
    CW_DEVICE void hide(Sums (&sums)[Count], float replacement) const {
        if (band.shows_all(first_own, square, first_other, Count * square)) return;
        const int lane = fresh_lane();
        const int origin = first_other + Square::other(lane, 0);
        for_each_element<Square, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            const int own = first_own + Square::own(lane, element);
            const int last = own < band.own_length ? smaller(own + band.high, band.other_length - 1) : -1;
            const int step = column * square + Square::other(0, element);
            if (step < own + band.low - origin || step > last - origin) sums[column][element] = replacement;
        });
    }

    template <class Sums, int Count>
    CW_DEVICE void drop(Sums (&probabilities)[Count]) const {
        if constexpr (Extras) {
            if (!in.dropout.active()) return;
            const auto kept = draw<Count>();
            for_each_element<Square, Count>([&](int column, int element) CW_INLINE_LAMBDA {
                if (!kept(column, element)) probabilities[column][element] = 0;
            });
        }
    }

    // The backward pass's P from scores. `lse(column, element)` is from Statistics.
    template <class Sums, int Count, class Statistic>
    CW_DEVICE void to_probabilities(Sums (&scores)[Count], const Statistic& lse) const {
        const float factor = in.scale * log2_e;
        for_each_element<Square, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            const float score = scores[column][element];
            const float top = lse(column, element);
            scores[column][element] = fast_exp2(Extras ? (score - top) * log2_e : score * factor - top);
        });
    }

    // Turns dO V^T into dS, and drops from P what the forward pass dropped.
    template <class Sums, int Count, class Statistic>
    CW_DEVICE void to_gradients(Sums (&gradients)[Count], Sums (&probabilities)[Count], const Statistic& delta) const {
        if constexpr (Extras) {
            if (in.dropout.active()) {
                const auto kept = draw<Count>();
                for_each_element<Square, Count>([&](int column, int element) CW_INLINE_LAMBDA {
                    const float probability = probabilities[column][element];
                    const float gradient = kept(column, element) ? gradients[column][element] * in.dropout.gain : 0;
                    gradients[column][element] = probability * (gradient - delta(column, element));
                    probabilities[column][element] = kept(column, element) ? probability : 0;
                });
                return hide(gradients, 0);
            }
        }
        for_each_element<Square, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            gradients[column][element] =
                probabilities[column][element] * (gradients[column][element] - delta(column, element));
        });
        hide(gradients, 0); // a hidden product may not be finite
    }

  private:
    // For rare branches, whose arithmetic must not be hoisted out of the main loop.
    static CW_DEVICE int fresh_lane() { return opaque(thread_index()) & (Square::Arch::wave_size - 1); }

    template <int Count>
    [[nodiscard]] CW_DEVICE KeptBits<Square, OwnsKeys, Count> draw() const {
        const Inputs& rare = reread_in_loop<typename Square::Arch>(in);
        return {rare.dropout, batch * rare.heads + head, first_own, first_other};
    }

    template <class Sums, int Count, class BiasTile>
    CW_DEVICE void scale_and_add_bias(Sums (&scores)[Count], BiasTile& bias, int bias_line) const {
        if (!in.bias.present()) {
            return for_each_element<Square, Count>([&](int column, int element)
                                                       CW_INLINE_LAMBDA { scores[column][element] *= in.scale; });
        }
        CW_UNROLL
        for (int column = 0; column < Count; ++column) {
            const auto values = Square::template read_sums<OwnsKeys>(bias, bias_line, column * square);
            CW_UNROLL
            for (int element = 0; element < Square::per_lane; ++element) {
                scores[column][element] = scores[column][element] * in.scale + values[element];
            }
        }
    }

    template <class Sums, int Count>
    CW_DEVICE void add_alibi(Sums (&scores)[Count]) const {
        const auto slope = load_uniform<float>(in.slopes.of(batch, head).data);
        const int lane = fresh_lane();
        const int origin = first_other + Square::other(lane, 0);
        for_each_element<Square, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            const auto distance = static_cast<float>(first_own + Square::own(lane, element) + band.diagonal - origin);
            scores[column][element] -=
                slope * fabsf(distance - static_cast<float>(column * square + Square::other(0, element)));
        });
    }
};

// The softmax of a row of squares, a tile at a time.
template <class Square, bool Extras>
class RunningSoftmax {
  public:
    using PerLine = Vector<float, Square::lines>;

    CW_DEVICE RunningSoftmax() {
        CW_UNROLL
        for (int line = 0; line < Square::lines; ++line) {
            top_[line] = -INFINITY;
            total_[line] = 0;
        }
    }

    // Turns scores into weights. Returns what the sums of earlier tiles must be multiplied by.
    // With `Slack`, a line keeps its top until a weight would pass 2^Slack, so that this is nearly always 1.
    template <int Slack = 0, class Sums, int Count>
    CW_DEVICE PerLine advance(Sums (&scores)[Count], float scale) {
        const float factor = Extras ? log2_e : scale * log2_e;
        PerLine top = top_;
        for_each_element<Square, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            top[Square::slot(element)] = fmaxf(top[Square::slot(element)], scores[column][element]);
        });

        PerLine shrink;
        PerLine origin;
        CW_UNROLL
        for (int line = 0; line < Square::lines; ++line) {
            top[line] = Square::across_line(top[line], [](float first, float second) { return fmaxf(first, second); });
            if (Slack != 0 && (top[line] - top_[line]) * factor <= Slack) top[line] = top_[line];
            const float finite = top[line] == -INFINITY ? 0 : top[line];
            shrink[line] = fast_exp2((top_[line] - finite) * factor);
            origin[line] = finite;
            total_[line] *= shrink[line];
        }
        top_ = top;
        if constexpr (Extras) subtract_if_far(scores, origin);

        for_each_element<Square, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            const int line = Square::slot(element);
            const float score = scores[column][element];
            const float weight = fast_exp2(fmaf(score, factor, -(origin[line] * factor)));
            scores[column][element] = weight;
            total_[line] += weight;
        });
        return shrink;
    }

    template <class Sums, int Count>
    static CW_DEVICE void rescale(Sums (&sums)[Count], const PerLine& shrink) {
        for_each_element<Square, Count>(
            [&](int column, int element) CW_INLINE_LAMBDA { sums[column][element] *= shrink[Square::slot(element)]; });
    }

    // Writes the log-sum-exp, if there is a matrix for it. Returns what normalises the sums.
    [[nodiscard]] CW_DEVICE PerLine finish(const Inputs& in, const Matrix& lse) const {
        const int lane = lane_index<Square::Arch::wave_size>();
        PerLine factors;
        CW_UNROLL
        for (int line = 0; line < Square::lines; ++line) {
            const float total =
                Square::across_line(total_[line], [](float first, float second) { return first + second; });
            factors[line] = total == 0 ? 0 : in.dropout.gain * fast_reciprocal(total);
            const int row = Square::own(lane, 2 * line);
            if (lse.dtype != CW_NONE && Square::other(lane, 0) == 0 && row < lse.rows) {
                store(lse.at(row, 0),
                      top_[line] * (Extras ? 1 : in.scale) + fast_log2(total) * std::numbers::ln2_v<float>);
            }
        }
        return factors;
    }

  private:
    // A loop of at most one pass: the body of an `if` would be predicated, and take its issue slots every time.
    template <class Sums, int Count>
    static CW_DEVICE void subtract_if_far(Sums (&scores)[Count], PerLine& origin) {
        constexpr float far = 64;
        const auto any_is_far = [&]() CW_INLINE_LAMBDA {
            return ballot(fmaxf(fabsf(origin[0]), fabsf(origin[Square::lines - 1])) > far) != 0;
        };
        static_assert(Square::lines <= 2);
        CW_NO_UNROLL
        while (any_is_far()) {
            PerLine taken;
            CW_UNROLL
            for (int line = 0; line < Square::lines; ++line) {
                taken[line] = fabsf(origin[line]) > far ? origin[line] : 0;
                origin[line] -= taken[line];
            }
            for_each_element<Square, Count>([&](int column, int element) CW_INLINE_LAMBDA {
                scores[column][element] -= taken[Square::slot(element)];
            });
        }
    }

    PerLine top_;
    PerLine total_; // of this lane's elements alone
};

// One of Statistics for the queries that a wave owns, in registers.
template <class Square>
struct OwnStatistic {
    Vector<float, Square::lines> values;

    CW_DEVICE void read(const float* first) {
        CW_UNROLL
        for (int line = 0; line < Square::lines; ++line) {
            values[line] = in_global_memory(first)[Square::own(lane_index<Square::Arch::wave_size>(), 2 * line)];
        }
    }
    CW_DEVICE float operator()(int /*column*/, int element) const { return values[Square::slot(element)]; }
};

// The same for the queries that it walks along, in shared memory.
template <class Square, int Lines>
struct alignas(chunk_bytes) OtherStatistic {
    float values[Lines];

    CW_DEVICE float operator()(int column, int element) const {
        const int lane = lane_index<Square::Arch::wave_size>();
        if constexpr (Square::lines == 2) {
            return load<Vector<float, 2>>(&values[column * square + Square::other(lane, element / 4 * 4)])[element % 2];
        } else {
            return values[column * square + Square::other(lane, element)];
        }
    }
};

} // namespace cw::attention
