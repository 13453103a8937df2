// Sums that become operands. A state, or a product of q and k, can lie far outside f16's range when the inputs and
// the outputs do not, so in f16 they are scaled by a power of two first. In the other types all this compiles to
// nothing.
#pragma once

#include "tile/chained/wave_unit.hpp"

namespace cw::recurrent {

using namespace chained;

template <class Unit>
constexpr bool is_narrow = std::is_same_v<typename Unit::Element, Half>;
// Whether a difference of two sums of exponents needs both of their parts. bf16's own rounding is coarser.
template <class Unit>
constexpr bool is_precise = !std::is_same_v<typename Unit::Element, BFloat16>;

struct Scale {
    float up = 1;
    float down = 1;

    // Brings `peak` to 2^14 less the headroom, as far as 2^50 can: two scales and an f16 then still fit in f32.
    static CW_DEVICE Scale for_peak(float peak, int headroom) {
        const int shift = clamped(127 + 14 - headroom - static_cast<int>(bit_cast<uint32_t>(peak) >> 23), -50, 50);
        return {bit_cast<float>((127 + shift) << 23), bit_cast<float>((127 - shift) << 23)};
    }
};

// Of a power of two.
CW_DEVICE float exponent_of(float scale) { return static_cast<float>((bit_cast<int>(scale) >> 23) - 127); }

template <class Unit, int Count>
CW_DEVICE float wave_peak(const typename Unit::Sums (&sums)[Count]) {
    float peak = 0;
    for_each_element<typename Unit::Fragment, Count>(
        [&](int column, int element) CW_INLINE_LAMBDA { peak = fmaxf(peak, fabsf(sums[column][element])); });
    return lane_reduce<Unit::Arch::wave_size>(peak, [](float first, float second) { return fmaxf(first, second); });
}

template <class Unit, int Count>
CW_DEVICE Scale wave_scale([[maybe_unused]] const typename Unit::Sums (&sums)[Count],
                           [[maybe_unused]] int headroom = 0) {
    if constexpr (is_narrow<Unit>) return Scale::for_peak(wave_peak<Unit>(sums), headroom);
    return {};
}

// The same for all the waves of a team. There must be a barrier between two uses of `peaks`.
template <class Unit, int Count, int Waves>
CW_DEVICE Scale team_scale([[maybe_unused]] const typename Unit::Sums (&sums)[Count],
                           [[maybe_unused]] Vector<float, Waves>& peaks) {
    if constexpr (is_narrow<Unit>) {
        float peak = wave_peak<Unit>(sums);
        if (lane_index<Unit::Arch::wave_size>() == 0) peaks[wave_index<Unit::Arch::wave_size>() % Waves] = peak;
        Unit::sync();
        CW_UNROLL
        for (const float other : peaks.values) peak = fmaxf(peak, other);
        return Scale::for_peak(peak, 0);
    }
    return {};
}

template <class Unit>
CW_DEVICE typename Unit::Sums times(const typename Unit::Sums& sums, float factor) {
    return make_sums<typename Unit::Fragment>([&](int element) CW_INLINE_LAMBDA { return sums[element] * factor; });
}

template <class Unit>
CW_DEVICE typename Unit::Sums times(const typename Unit::Sums& sums, const Floats<typename Unit::Fragment>& factors) {
    return make_sums<typename Unit::Fragment>([&](int element)
                                                  CW_INLINE_LAMBDA { return sums[element] * factors[element]; });
}

template <class Unit, int Count>
CW_DEVICE void rescale([[maybe_unused]] typename Unit::Sums (&sums)[Count], [[maybe_unused]] float factor) {
    if constexpr (is_narrow<Unit>) {
        CW_UNROLL
        for (int index = 0; index < Count; ++index) sums[index] = times<Unit>(sums[index], factor);
    }
}

template <class Unit>
CW_DEVICE typename Unit::Own scaled_operand(const typename Unit::Sums& sums, const Scale& scale) {
    return Unit::Fragment::to_operand(times<Unit>(sums, scale.up));
}

// sums += weights tile, where the tile is read across, or else along. In f16 it waits for the product.
template <class Unit, bool IsAcross, int Count, int Steps, class Tile>
CW_DEVICE void start_adding(typename Unit::Sums (&sums)[Count], const typename Unit::Sums (&weights)[Steps],
                            Tile& tile) {
    const Scale scale = wave_scale<Unit>(weights);
    rescale<Unit>(sums, scale.up);
    const auto operand = [&](int step) CW_INLINE_LAMBDA { return scaled_operand<Unit>(weights[step], scale); };
    if constexpr (IsAcross) {
        Unit::template start_across<Steps, true>(sums, operand, tile);
    } else {
        Unit::template start_along<Steps, true>(sums, operand, tile);
    }
    if constexpr (is_narrow<Unit>) Unit::template await<0>(sums);
    rescale<Unit>(sums, scale.down);
}

} // namespace cw::recurrent
