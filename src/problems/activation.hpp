#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "problems/options.hpp"

namespace problems {

// The key `activation`.
inline cw_activation activation_from(Options& options, const std::string& fallback = "none") {
    const std::vector<std::string> names = {"none", "relu", "gelu", "silu", "gelu_tanh", "squared_relu"};
    std::vector<std::string> choices = names;
    std::iter_swap(choices.begin(), std::ranges::find(choices, fallback));
    return static_cast<cw_activation>(std::ranges::find(names, options.choice("activation", choices)) - names.begin());
}

inline double activate(cw_activation activation, double value) {
    switch (activation) {
    case CW_ACTIVATION_RELU: return value < 0 ? 0 : value;
    case CW_ACTIVATION_GELU: return value * std::erfc(-value / std::numbers::sqrt2) / 2;
    case CW_ACTIVATION_SILU: return value / (1 + std::exp(-value));
    case CW_ACTIVATION_GELU_TANH: // as a sigmoid, since 1 + tanh cancels in the negative tail
        return value /
               (1 + std::exp(-2 * std::sqrt(2 / std::numbers::pi) * (value + 0.044715 * value * value * value)));
    case CW_ACTIVATION_SQUARED_RELU: return value < 0 ? 0 : value * value;
    default: return value;
    }
}

// The error after the activation, from the error before it. But for the square, no slope exceeds 1.13, and the
// hardware's exponential and reciprocal each add a few units in the last place.
inline double activation_error(cw_activation activation, double value, double error) {
    if (activation == CW_ACTIVATION_SQUARED_RELU) {
        const double most = activate(activation, value + error);
        return most - activate(activation, value) + 0x1p-22 * most;
    }
    const bool exact = activation == CW_ACTIVATION_NONE || activation == CW_ACTIVATION_RELU;
    return exact ? error : 1.13 * error + 0x1p-20 * std::abs(value);
}

} // namespace problems
