// All that happens to scores between two products, on a row of squares in any layout. Every kernel shares it.
//
// Plain kernels leave the products unscaled and fold the scale into the exponent's one FMA. Kernels with extras form
// the true score. Every kernel must round it alike, as a backward pass subtracts a top that another kernel found.
#pragma once

#include <cmath>

#include "ops/attention/direct_bias.hpp"
#include "ops/attention/dropout.hpp"
#include "ops/attention/geometry.hpp"
#include "ops/attention/reread.hpp"

namespace cw::attention {

// What a score of 1 in a kernel's registers stands for.
template <bool Extras>
CW_HOST_DEVICE float score_unit(const Inputs& in) {
    return Extras ? 1 : in.scale;
}

// Where a row of squares lies.
template <class Square, bool OwnsKeys, bool Extras, bool ReadsDirectBias = Extras>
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

    // For the backward pass, where any query has an origin. `origins` is from Statistics, at the first query.
    template <class Sums, int Count>
    static CW_DEVICE void subtract_origins(Sums (&scores)[Count], const float* origins) {
        const int lane = fresh_lane();
        const float* const first =
            in_global_memory(origins) + (OwnsKeys ? Square::other(lane, 0) : Square::own(lane, 0));
        for_each_element<Square, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            scores[column][element] -=
                first[OwnsKeys ? column * square + Square::other(0, element) : Square::own(0, element)];
        });
    }

    // The backward pass's P from scores less their origins. `lse(column, element)` is from Statistics.
    template <class Sums, int Count, class Statistic>
    CW_DEVICE void to_probabilities(Sums (&scores)[Count], const Statistic& lse) const {
        const float factor = score_unit<Extras>(in) * log2_e;
        for_each_element<Square, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            scores[column][element] = fast_exp2(fmaf(scores[column][element], factor, -lse(column, element)));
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
        if (!in.bias_in_tiles) {
            if (ReadsDirectBias && in.bias.present()) {
                const Matrix direct = reread_in_loop<typename Square::Arch>(in).bias.of(batch, head);
                return DirectBias<Square, OwnsKeys>{direct, first_own, first_other, fresh_lane()}.scale_and_add(
                    scores, in.scale);
            }
            return for_each_element<Square, Count>([&](int column, int element)
                                                       CW_INLINE_LAMBDA { scores[column][element] *= in.scale; });
        }
        CW_UNROLL
        for (int column = 0; column < Count; ++column) {
            const auto values = Square::template read_sums<OwnsKeys>(bias, bias_line, column * square);
            CW_UNROLL
            for (int element = 0; element < Square::per_lane; ++element) {
                scores[column][element] = fmaf(scores[column][element], in.scale, values[element]);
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
            const auto step = static_cast<float>(column * square + Square::other(0, element));
            scores[column][element] = fmaf(-slope, fabsf(distance - step), scores[column][element]);
        });
    }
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

    // Of `lse`, by the whole wave.
    [[nodiscard]] CW_DEVICE bool any_has_origin() const {
        return ballot((Statistics::mark_of(values[0]) | Statistics::mark_of(values[Square::lines - 1])) != 0) != 0;
    }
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

    [[nodiscard]] CW_DEVICE bool any_has_origin() const {
        constexpr int wave_size = Square::Arch::wave_size;
        const int first = opaque(thread_index()) & (smaller(Lines, wave_size) - 1);
        uint32_t marks = 0;
        CW_UNROLL
        for (int line = 0; line < Lines; line += wave_size) marks |= Statistics::mark_of(values[first + line]);
        return ballot(marks != 0) != 0;
    }
};

} // namespace cw::attention
