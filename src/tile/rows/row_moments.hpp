// A row's mean and variance, for a norm. Plain f32 sums serve nearly every row. The rest are measured again, scaled by
// a power of two and about a mean that is kept in two parts.
//
// `average(term)` is the caller's: the mean of `term(value)` over the row, in every lane of the row's team.
#pragma once

#include <cmath>

#include "platform/device/instructions.hpp"

namespace cw {

// Whether plain sums gave these well: no square left f32's range, and the mean's rounding is small beside the spread.
CW_DEVICE bool plain_moments_hold(float mean, float variance, float epsilon) {
    const float total = variance + epsilon;
    return total >= 0x1p-64F && total <= 0x1p64F && (mean == 0 || mean * mean < 256 * variance);
}

// fast_rsqrt, for subnormals too.
CW_DEVICE float inverse_root(float value) {
    return value < 1 ? fast_rsqrt(value * 0x1p48F) * 0x1p24F : fast_rsqrt(value);
}

// Exact, from 2^-126 to 2^126.
CW_DEVICE float inverse_of_power_of_two(float power) {
    return bit_cast<float>(0x7F000000U - bit_cast<uint32_t>(power));
}

struct InverseDeviation {
    float scaled; // normalises what RowMoments::centred gives
    float plain;  // rstd
};

// Of the row times `scale`. Its mean is pivot + offset; in a constant row the pivot is the value itself.
struct RowMoments {
    float scale;
    float pivot;
    float offset;
    float variance;

    static CW_DEVICE RowMoments plain(float mean, float variance) { return {1, mean, 0, variance}; }

    [[nodiscard]] CW_DEVICE float centred(float value) const { return fmaf(value, scale, -pivot) - offset; }
    [[nodiscard]] CW_DEVICE float mean() const { return (pivot + offset) * inverse_of_power_of_two(scale); }

    [[nodiscard]] CW_DEVICE InverseDeviation inverse_deviation(float epsilon) const {
        const float total = variance + epsilon * scale * scale;
        // Only a constant row comes this low, where scaling has lost its epsilon.
        if (total < 0x1p-120F) return {inverse_root(epsilon), inverse_root(epsilon)};
        return {fast_rsqrt(total), fast_rsqrt(total) * scale};
    }
};

// For any finite values. It takes five averages, or two if the row is not `centred` (RMSNorm).
template <class Average>
CW_DEVICE RowMoments scaled_moments(bool centred, float epsilon, const Average& average) {
    const float magnitude = average([](float value) CW_INLINE_LAMBDA { return fabsf(value); });
    const float most = fminf(fmaxf(inverse_root(epsilon), 1), 0x1p126F); // or the scaled epsilon could overflow
    const float wanted = fminf(fmaxf(fast_reciprocal(magnitude), 0x1p-100F), most);
    RowMoments moments{bit_cast<float>(bit_cast<uint32_t>(wanted) & 0x7F800000U), 0, 0, 0};

    // The first round comes near the mean, the second finds the closest float, and the third what is left.
    // Without fmaf the scaled values would be hoisted out of the loop, into a second set of registers.
    CW_NO_UNROLL
    for (int round = 0; centred && round < 3; ++round) {
        moments.pivot += moments.offset;
        moments.offset =
            average([&](float value) CW_INLINE_LAMBDA { return fmaf(value, moments.scale, -moments.pivot); });
    }
    moments.variance =
        average([&](float value) CW_INLINE_LAMBDA { return moments.centred(value) * moments.centred(value); });
    return moments;
}

// The moments that plain sums gave, or better ones where those do not hold. The whole block must call it.
template <class Reducer, class Average>
CW_DEVICE RowMoments checked_moments(Reducer& reducer, float mean, float variance, bool centred, float epsilon,
                                     const Average& average) {
    RowMoments moments = RowMoments::plain(mean, variance);
    const bool hold = plain_moments_hold(mean, variance, epsilon);
    if (reducer.any_team(!hold)) [[unlikely]] {
        const RowMoments scaled = scaled_moments(centred, epsilon, average);
        if (!hold) moments = scaled; // a row's bits must not depend on its neighbours
    }
    return moments;
}

} // namespace cw
