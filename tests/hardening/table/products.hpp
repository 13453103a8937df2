// What the products share.
#pragma once

#include "hardening/draw.hpp"

namespace hardening {

constexpr std::string_view activations = "relu|gelu|silu|gelu_tanh|squared_relu";

inline void product_sizes(Draw& draw, int64_t most_depth) {
    draw.size("m", draw.chance(0.3) ? 20 : 150);
    draw.size("n", 150);
    draw.size("k", draw.chance(0.1) ? 4 * most_depth : most_depth);
}

} // namespace hardening
