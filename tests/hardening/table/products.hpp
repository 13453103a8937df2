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

// Weights of codes, whose keys start with `prefix`, and activations that suit them. Sets k, and the types.
inline void coded_operands(Draw& draw, const std::string& prefix) {
    draw.set("k", draw.tidy() ? 128 * draw.integer(1, 3) : 2 * draw.length(150));
    const auto key = [&](const char* name) { return prefix + name; };
    if (draw.chance(0.3)) {
        draw.one_of("dtype", "e4m3|e4m3fnuz");
        draw.add("a_block_k=128 " + key("block_k=128"));
        draw.one_of(key("block_n"), "128|128|1");
        return;
    }
    draw.one_of("dtype", "bf16|bf16|f16|f32");
    const std::string_view packing = draw.one_of(key("packing"), "e2m1|u4|none");
    const bool are_integers = packing == "u4" || (packing == "none" && draw.one_of(key("dtype"), "i8|e4m3") == "i8");
    if (draw.chance(0.2)) return;
    draw.one_of(key("block_k"), "16|32|32|48|128");
    draw.one_of(key("scale_dtype"), "f32|bf16|f16|u8|e4m3");
    if (are_integers) draw.flag(key("zeros"));
}

} // namespace hardening
