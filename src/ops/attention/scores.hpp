// All that happens to scores between two products, on a row of fragments in any layout. Every kernel shares it.
//
// Every kernel must round a score alike, as a backward pass subtracts a top that another kernel found.
#pragma once

#include "ops/attention/score_hooks.hpp"

namespace cw::attention {

// Where a row of fragments lies.
template <class FragmentType, bool OwnsKeys, class Hooks>
struct ScoreRow {
    using Fragment = FragmentType;
    static constexpr bool owns_keys = OwnsKeys;

    const Inputs& in; // the kernel's own parameter, not a copy
    const Band& band;
    int batch;
    int head;
    int first_own;
    int first_other;

    [[nodiscard]] CW_DEVICE ScoreRow moved(int others) const {
        return {in, band, batch, head, first_own, first_other + others};
    }

    // Turns products into masked scores. See ScoreHook for the bias.
    template <class Sums, int Count, class BiasTile>
    CW_DEVICE void finish(Sums (&scores)[Count], BiasTile& bias, int bias_line) const {
        adjust(scores, bias, bias_line);
        hide(scores, -INFINITY);
    }

    // The same but for the mask.
    template <class Sums, int Count, class BiasTile>
    CW_DEVICE void adjust(Sums (&scores)[Count], BiasTile& bias, int bias_line) const {
        Hooks::adjust(*this, scores, bias, bias_line);
    }

    template <class Sums, int Count>
    CW_DEVICE void hide(Sums (&sums)[Count], float replacement) const {
        if (band.shows_all(first_own, fragment_size, first_other, Count * fragment_size)) return;
        const int lane = fresh_lane();
        const int origin = first_other + Fragment::other(lane, 0);
        for_each_element<Fragment, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            const int own = first_own + Fragment::own(lane, element);
            const int last = own < band.own_length ? smaller(own + band.high, band.other_length - 1) : -1;
            const int step = column * fragment_size + Fragment::other(0, element);
            if (step < own + band.low - origin || step > last - origin) sums[column][element] = replacement;
        });
    }

    template <class Sums, int Count>
    CW_DEVICE void weigh(Sums (&probabilities)[Count]) const {
        Hooks::weigh(*this, probabilities);
    }

    // For the backward pass, where any query has an origin. `origins` is from Statistics, at the first query.
    template <class Sums, int Count>
    static CW_DEVICE void subtract_origins(Sums (&scores)[Count], const float* origins) {
        const int lane = fresh_lane();
        const float* const first =
            in_global_memory(origins) + (OwnsKeys ? Fragment::other(lane, 0) : Fragment::own(lane, 0));
        for_each_element<Fragment, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            scores[column][element] -=
                first[OwnsKeys ? column * fragment_size + Fragment::other(0, element) : Fragment::own(0, element)];
        });
    }

    // The backward pass's P from scores less their origins. `lse(column, element)` is from Statistics.
    template <class Sums, int Count, class Statistic>
    CW_DEVICE void to_probabilities(Sums (&scores)[Count], const Statistic& lse) const {
        const float factor = Hooks::unit(in) * log2_e;
        for_each_element<Fragment, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            scores[column][element] = fast_exp2(fmaf(scores[column][element], factor, -lse(column, element)));
        });
    }

    // Turns dO V^T into dS, and drops from P what the forward pass dropped.
    template <class Sums, int Count, class Statistic>
    CW_DEVICE void to_gradients(Sums (&gradients)[Count], Sums (&probabilities)[Count], const Statistic& delta) const {
        if (Hooks::differentiate(*this, gradients, probabilities, delta)) return hide(gradients, 0);
        for_each_element<Fragment, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            gradients[column][element] =
                probabilities[column][element] * (gradients[column][element] - delta(column, element));
        });
        hide(gradients, 0); // a hidden product may not be finite
    }

    // Multiplies `terms` by the derivative of a soft cap. No register holds the capped scores by now, so they are taken
    // back from P: which needs a moderate cap, and no bias, ALiBi or dropout.
    template <class Sums, int Count, class Statistic>
    CW_DEVICE void through_cap(Sums (&terms)[Count], const Sums (&probabilities)[Count], const Statistic& lse) const {
        if ((Hooks::options & option::softcap) == 0 || !in.softcap.active()) return;
        const float factor = ln_2 * fast_reciprocal(reread_in_loop<typename Fragment::Arch>(in).softcap.cap);
        for_each_element<Fragment, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            const float tangent = (fast_log2(probabilities[column][element]) + lse(column, element)) * factor;
            terms[column][element] *= fmaxf(fmaf(-tangent, tangent, 1), 0);
        });
    }

    // For rare branches, whose arithmetic must not be hoisted out of the main loop.
    static CW_DEVICE int fresh_lane() { return opaque(thread_index()) & (Fragment::Arch::wave_size - 1); }
};

// One of Statistics for the queries that a wave owns, in registers.
template <class Fragment>
struct OwnStatistic {
    Vector<float, Fragment::lines> values;

    CW_DEVICE void read(const float* first) {
        CW_UNROLL
        for (int line = 0; line < Fragment::lines; ++line) {
            values[line] = in_global_memory(first)[Fragment::own(lane_index<Fragment::Arch::wave_size>(), 2 * line)];
        }
    }
    CW_DEVICE float operator()(int /*column*/, int element) const { return values[Fragment::slot(element)]; }

    // Of `lse`, by the whole wave.
    [[nodiscard]] CW_DEVICE bool any_has_origin() const {
        return ballot((Statistics::mark_of(values[0]) | Statistics::mark_of(values[Fragment::lines - 1])) != 0) != 0;
    }
};

// The same for the queries that it walks along, in shared memory.
template <class Fragment, int Lines>
struct alignas(chunk_bytes) OtherStatistic {
    float values[Lines];

    CW_DEVICE float operator()(int column, int element) const {
        const int lane = lane_index<Fragment::Arch::wave_size>();
        if constexpr (Fragment::lines == 2) {
            return load<Vector<float, 2>>(
                &values[column * fragment_size + Fragment::other(lane, element / 4 * 4)])[element % 2];
        } else {
            return values[column * fragment_size + Fragment::other(lane, element)];
        }
    }

    [[nodiscard]] CW_DEVICE bool any_has_origin() const {
        constexpr int wave_size = Fragment::Arch::wave_size;
        const int first = opaque(thread_index()) & (smaller(Lines, wave_size) - 1);
        uint32_t marks = 0;
        CW_UNROLL
        for (int line = 0; line < Lines; line += wave_size) marks |= Statistics::mark_of(values[first + line]);
        return ballot(marks != 0) != 0;
    }
};

} // namespace cw::attention
