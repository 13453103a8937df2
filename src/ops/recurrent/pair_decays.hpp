// The decays between the tokens of a chunk, where a head has one decay.
#pragma once

#include "ops/recurrent/scaling.hpp"

namespace cw::recurrent {

// Sums of exponents, with their sign chosen so that the decay between an own token and another is
// exp2(other - own). A decay is never split into two factors, of which one could overflow.
template <class Unit, int Tokens>
struct alignas(chunk_bytes) PairDecays {
    using Fragment = typename Unit::Fragment;

    float high[Tokens];
    float low[is_precise<Unit> ? Tokens : 4];

    CW_DEVICE void set(int token, float high_part, float low_part, bool other_is_earlier) {
        const float sign = other_is_earlier ? -1 : 1;
        if constexpr (is_precise<Unit>) {
            high[token] = sign * high_part;
            low[token] = sign * low_part;
        } else {
            high[token] = sign * (high_part + low_part);
        }
    }

    // A lane's own tokens of a fragment.
    struct Own {
        PerLine<Fragment> high, low;
        Floats<Fragment> barred; // where the fragment's tokens do not pair with one another, an exponent that gives 0
        int first;
        bool other_is_earlier;

        [[nodiscard]] CW_DEVICE bool pairs_none_of(int first_other) const {
            return other_is_earlier ? first_other > first : first_other < first;
        }
    };

    // A token pairs with itself too, unless it is `strict`.
    [[nodiscard]] CW_DEVICE Own own(int first_own, bool other_is_earlier, bool strict) const {
        Own own{by_own<Fragment>(high + first_own), {}, {}, first_own, other_is_earlier};
        if constexpr (is_precise<Unit>) own.low = by_own<Fragment>(low + first_own);
        const int lane = lane_of<Fragment>();
        const int least = Fragment::own(lane, 0) - Fragment::other(lane, 0) + (strict != other_is_earlier ? 1 : 0);
        const float if_later = other_is_earlier ? -far : 0, if_earlier = other_is_earlier ? 0 : -far;
        CW_UNROLL
        for (int element = 0; element < Fragment::per_lane; ++element) {
            const bool is_later = Fragment::other(0, element) - Fragment::own(0, element) >= least;
            own.barred[element] = is_later ? if_later : if_earlier;
        }
        return own;
    }

    // 0 where the tokens do not pair.
    [[nodiscard]] CW_DEVICE Floats<Fragment> with(const Own& own, int first_other) const {
        const float diagonal = first_other == own.first ? 1 : 0;
        const bool none_pair = own.pairs_none_of(first_other);
        Floats<Fragment> decays = by_other<Fragment>(high + first_other);
        Floats<Fragment> rest{};
        if constexpr (is_precise<Unit>) rest = by_other<Fragment>(low + first_other);
        CW_UNROLL
        for (int element = 0; element < Fragment::per_lane; ++element) {
            const int slot = Fragment::slot(element);
            float exponent = decays[element] - (none_pair ? far : own.high[slot]);
            if constexpr (is_precise<Unit>) exponent += rest[element] - own.low[slot];
            decays[element] = fast_exp2(own.barred[element] * diagonal + exponent);
        }
        return decays;
    }

  private:
    static constexpr float far = 1e30F;
};

} // namespace cw::recurrent
