#pragma once

#include <cmath>

#include "crosswave/core.h"
#include "platform/device/instructions.hpp"

namespace cw {

constexpr float log2_of_e = 1.44269504088896341F;

CW_DEVICE float sigmoid(float value) { return fast_reciprocal(1 + fast_exp2(-log2_of_e * value)); }

CW_DEVICE float silu(float value) { return value * sigmoid(value); }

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

// By Abramowitz and Stegun's formula 7.1.26 for erfc, within 1.5e-7. It is a third of the instructions of erff,
// has no branch, and does not cancel in the negative tail as 1 + erf does.
CW_DEVICE float gelu(float value) {
    const float t = fast_reciprocal(1 + 0.3275911F * 0.70710678F * fabsf(value));
    const float series =
        t * (0.254829592F + t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F))));
    const float tail = 0.5F * series * fast_exp2(-0.5F * log2_of_e * value * value);
    return value * (value < 0 ? tail : 1 - tail);
}

// 1 + tanh(y) is 2 sigmoid(2 y), which does not cancel in the negative tail.
CW_DEVICE float gelu_tanh(float value) {
    constexpr float linear = -2 * 0.7978845608F * log2_of_e;
    return value * fast_reciprocal(1 + fast_exp2(value * (linear + linear * 0.044715F * value * value)));
}

CW_DEVICE float relu(float value) { return value < 0 ? 0 : value; } // keeps NaN

// Every product's epilogue calls this. One branch serves all the values.
template <int Count>
CW_DEVICE void activate(cw_activation activation, Vector<float, Count>& vector) {
    const auto apply = [&](const auto& function) CW_INLINE_LAMBDA {
        CW_UNROLL
        for (float& value : vector.values) value = function(value);
    };
    if (activation == CW_ACTIVATION_NONE) return;
    if (activation == CW_ACTIVATION_SILU) return apply([](float x) CW_INLINE_LAMBDA { return silu(x); });
    if (activation == CW_ACTIVATION_GELU) return apply([](float x) CW_INLINE_LAMBDA { return gelu(x); });
    if (activation == CW_ACTIVATION_GELU_TANH) return apply([](float x) CW_INLINE_LAMBDA { return gelu_tanh(x); });
    apply([](float x) CW_INLINE_LAMBDA { return relu(x); });
    if (activation == CW_ACTIVATION_SQUARED_RELU) apply([](float x) CW_INLINE_LAMBDA { return x * x; });
}

} // namespace cw
