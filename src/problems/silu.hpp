#pragma once

#include "problems/activation.hpp"

namespace problems {

inline double silu_of(double value) { return activate(CW_ACTIVATION_SILU, value); }

inline double silu_slope_at(double value) {
    const double share = 1 / (1 + std::exp(-value));
    return share * (1 + value * (1 - share));
}

} // namespace problems
