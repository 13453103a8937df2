// The derivatives of the activations of tile/activation.hpp.
#pragma once

#include "tile/activation.hpp"

namespace cw::activation {

// Beyond this both GELUs are straight, and their terms would only overflow. It keeps NaN.
CW_DEVICE float within_bend(float value) { return fabsf(value) > 20 ? copysignf(20, value) : value; }

CW_DEVICE float gelu_slope(float value) {
    const float x = within_bend(value);
    return 0.5F + 0.5F * erff(0.70710678F * x) + 0.39894228F * x * fast_exp2(-0.5F * log2_of_e * x * x);
}

CW_DEVICE float gelu_tanh_slope(float value) {
    constexpr float linear = 2 * 0.7978845608F, cubic = 0.044715F * linear;
    const float x = within_bend(value), open = sigmoid(x * (linear + cubic * x * x));
    return open + open * (1 - open) * x * (linear + 3 * cubic * x * x);
}

template <int Count>
CW_DEVICE Vector<float, Count> slopes_at(cw_activation activation, Vector<float, Count> vector) {
    const auto apply = [&](const auto& function) CW_INLINE_LAMBDA {
        CW_UNROLL
        for (float& value : vector.values) value = function(value);
        return vector;
    };
    switch (activation) {
    case CW_ACTIVATION_SILU: return apply([](float x) CW_INLINE_LAMBDA { return gate_of(x).slope; });
    case CW_ACTIVATION_GELU: return apply([](float x) CW_INLINE_LAMBDA { return gelu_slope(x); });
    case CW_ACTIVATION_GELU_TANH: return apply([](float x) CW_INLINE_LAMBDA { return gelu_tanh_slope(x); });
    case CW_ACTIVATION_RELU: return apply([](float x) CW_INLINE_LAMBDA { return x <= 0 ? 0.0F : 1.0F; });
    case CW_ACTIVATION_SQUARED_RELU: return apply([](float x) CW_INLINE_LAMBDA { return 2 * relu(x); });
    default: return apply([](float /*x*/) CW_INLINE_LAMBDA { return 1.0F; });
    }
}

} // namespace cw::activation
