// The scan's elementary functions. Its speed is set by the unit that computes exp2, log2 and reciprocals, so they go
// to that unit as seldom as they can.
#pragma once

#include <cfloat>

#include "tile/activation.hpp"
#include "tile/arithmetic.hpp"
#include "tile/complex.hpp"
#include "tile/rows/row_moments.hpp"

namespace cw::ssm {

constexpr float log_of_2 = 0.693147180559945309F;

// Into [-limit, limit]. NaN stays NaN.
CW_DEVICE float limited(float value, float limit) { return larger(smaller(value, limit), -limit); }

// What multiplies each of `count` values, to make their root mean square 1, even if their squares are out of range.
// `sum(term)` adds up `term(value)` over them, and over any zeros besides.
template <class Sum>
CW_DEVICE float rms_scale(int count, float epsilon, const Sum& sum) {
    const float share = fast_reciprocal(static_cast<float>(count));
    const auto average = [&](const auto& term) CW_INLINE_LAMBDA { return sum(term) * share; };
    return scaled_moments(false, epsilon, average).inverse_deviation(epsilon).plain;
}

// The same, of the values that `value_at(index)` gives.
template <class ValueAt>
CW_DEVICE float rms_scale_of(int count, float epsilon, const ValueAt& value_at) {
    return rms_scale(count, epsilon, [&](const auto& term) CW_INLINE_LAMBDA {
        float sum = 0;
        CW_NO_UNROLL
        for (int index = 0; index < count; ++index) sum += term(value_at(index));
        return sum;
    });
}

CW_DEVICE float exponential(float value) { return fast_exp2(log2_of_e * value); }

CW_DEVICE Complex<float> exponential(Complex<float> value) {
    // Half of the angle, brought within a quarter turn of 0, where Taylor's series are short. An angle so large
    // that f32 has lost its phase is held there too, or the series would change the modulus.
    constexpr float two_pi = 6.28318548F;
    constexpr float two_pi_excess = 1.74845553e-7F;
    const float angle = limited(value.imaginary, FLT_MAX);
    const float turns = rintf(angle * (1 / two_pi));
    const float half = limited(0.5F * (fmaf(-turns, two_pi, angle) + turns * two_pi_excess), 1.6F);
    const float square = half * half;
    const float sine =
        half * polynomial(square, 1, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880, -1.0F / 39916800);
    const float cosine =
        polynomial(square, 1, -0.5F, 1.0F / 24, -1.0F / 720, 1.0F / 40320, -1.0F / 3628800, 1.0F / 479001600);
    return exponential(value.real) * Complex<float>{1 - 2 * sine * sine, 2 * sine * cosine};
}

} // namespace cw::ssm
