// The scan's elementary functions. Its speed is set by the unit that computes exp2, log2 and reciprocals, so they go
// to that unit as seldom as they can.
#pragma once

#include "tile/activation.hpp"
#include "tile/complex.hpp"

namespace cw::ssm {

constexpr float log_of_2 = 0.693147180559945309F;

// Coefficients from the constant term up.
template <class... Rest>
CW_DEVICE float polynomial(float x, float first, Rest... rest) {
    if constexpr (sizeof...(rest) == 0) {
        return first;
    } else {
        return polynomial(x, rest...) * x + first;
    }
}

// max(x, 0) + log1p(exp(-|x|)). The series for log1p(e) / e on [0, 1] is within 2.2e-7, relative: log2(1 + e) would
// lose all of a small step.
CW_DEVICE float softplus(float value) {
    const float e = fast_exp2(-log2_of_e * fabsf(value));
    return e * polynomial(e, 0.999999781F, -0.499971745F, 0.332719284F, -0.244747742F, 0.176874767F, -0.106850029F,
                          0.0434938998F, -0.00837115255F) +
           fmaxf(value, 0);
}

struct Gate {
    float value; // silu(z)
    float slope; // its derivative
};

CW_DEVICE Gate gate_of(float z) {
    const float open = sigmoid(z);
    const float value = z * open;
    return {value, open + value * (1 - open)};
}

// What multiplies each of `count` values, to make their root mean square 1.
CW_DEVICE float rms_scale(float sum_of_squares, int count, float epsilon) {
    return fast_rsqrt(sum_of_squares * fast_reciprocal(static_cast<float>(count)) + epsilon);
}

CW_DEVICE float exponential(float value) { return fast_exp2(log2_of_e * value); }

CW_DEVICE Complex<float> exponential(Complex<float> value) {
    // Half of the angle, brought within a quarter turn of 0, where Taylor's series are short.
    constexpr float two_pi = 6.28318548F;
    constexpr float two_pi_excess = 1.74845553e-7F;
    const float turns = rintf(value.imaginary * (1 / two_pi));
    const float half = 0.5F * (fmaf(-turns, two_pi, value.imaginary) + turns * two_pi_excess);
    const float square = half * half;
    const float sine =
        half * polynomial(square, 1, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880, -1.0F / 39916800);
    const float cosine =
        polynomial(square, 1, -0.5F, 1.0F / 24, -1.0F / 720, 1.0F / 40320, -1.0F / 3628800, 1.0F / 479001600);
    return exponential(value.real) * Complex<float>{1 - 2 * sine * sine, 2 * sine * cosine};
}

} // namespace cw::ssm
