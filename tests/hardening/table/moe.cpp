// The family moe.
#include <algorithm>

#include "hardening/table.hpp"
#include "hardening/table/products.hpp"

namespace hardening {
namespace {

void gating(Draw& draw) {
    draw.size("tokens", 40);
    const int64_t experts = draw.set("experts", std::min<int64_t>(draw.length(draw.chance(0.3) ? 1024 : 64), 1024));
    draw.count("top_k", draw.chance(0.05) ? 0 : std::min<int64_t>(experts, 1),
               std::min<int64_t>(experts, draw.chance(0.1) ? 255 : 8));
    draw.one_of("dtype", floating);
    draw.one_of("index_dtype", index_widths);
    draw.flag("renormalize");
    if (draw.extreme() || draw.chance(0.5)) return;
    draw.one_of("scoring", "softmax|sigmoid|sqrt_softplus");
    draw.flag("correction_bias");
    draw.sometimes("scale", "2.5|-1");
}

void routing(Draw& draw, int64_t most_tokens) {
    const int64_t tokens = draw.size("tokens", most_tokens);
    if (draw.chance(0.3)) draw.count("live", 0, tokens);
    draw.one_of("tile_size", draw.tidy() ? "16|32|32|64|128" : "1|3|16|32|48|256");
    draw.one_of("routing", "uniform|skewed|last");
    draw.sometimes("unrouted", "0.1|0.1|1");
    draw.sometimes("bad", "0.05");
    draw.one_of("counts", "1|2|3");
    draw.flags("keep_empty bad_count");
}

void sorting(Draw& draw) {
    routing(draw, draw.chance(0.2) ? 1500 : 100);
    draw.count("top_k", draw.chance(0.05) ? 0 : 1, 8);
    draw.set("experts", std::min<int64_t>(draw.length(draw.chance(0.15) ? 1024 : 40), 1024));
    draw.one_of("format", "packed|token|flat");
    draw.one_of("index_dtype", index_widths);
    if (!draw.sometimes("dropped", "0|0.3|1").empty()) draw.one_of("mask_dtype", "i32|bool");
    if (draw.chance(0.4)) {
        draw.size("zeroed", 70);
        draw.one_of("dtype", "i8|bf16|f32|c128");
    }
}

void expert_matrices(Draw& draw) {
    draw.count("top_k", 1, 3);
    draw.count("experts", 1, 4);
    draw.size("n", 140);
    draw.size("k", 140);
    draw.one_of("dtype", floating);
    draw.sometimes("out_dtype", floating);
    draw.one_of("layout", "nk|nk|kn");
}

void product(Draw& draw) {
    routing(draw, 40);
    expert_matrices(draw);
    draw.flags("pair_rows gated scaled");
    if (!draw.extreme() && draw.chance(0.4)) {
        coded_operands(draw, "weight_");
        draw.sometimes("weight_scale", "experts|columns");
    }
    if (draw.flag("bias")) draw.sometimes("bias_dtype", floating);
    draw.sometimes("activation", activations);
    if (draw.flag("combine") && draw.flag("accumulate")) draw.flag("atomics");
}

void weight_gradient(Draw& draw) {
    routing(draw, 90);
    expert_matrices(draw);
    draw.flags("pair_rows scaled");
    draw.sometimes("pair_gradients", "0");
}

const bool registered = add_rows({
    {.operation = "moe_gating",
     .draw = gating,
     .specimens = {"tokens=5 experts=9 top_k=3",
                   "tokens=5 experts=12 top_k=3 scoring=sigmoid correction_bias=1 groups=2 kept_groups=1"},
     .accepts = "logits.size1=less",
     .extremes = {{"logits", -1000, 1000, "constant|zero|lowest|masked"}, {"correction_bias", -160, 0}}},
    {.operation = "moe_sorting",
     .draw = sorting,
     .specimens = {"tokens=7 experts=5 top_k=3 tile_size=4 live=6 dropped=0.2 zeroed=9 bad_count=1 index_dtype=i64"},
     .accepts = "zeroed.dtype=wrong zeroed.size1=less",
     .extremes = {{"topk_weights"}}},
    {.operation = "moe_gemm",
     .draw = product,
     .specimens = {"tokens=7 experts=5 top_k=3 n=8 k=16 gated=1 bias=1 combine=1 bad_count=1",
                   "tokens=7 experts=5 top_k=3 n=8 k=16 pair_rows=1",
                   "tokens=7 experts=5 top_k=3 n=8 k=96 dtype=i8 gated=1 a_scale=1 weight_scale=columns a_block_k=48 "
                   "weight_block_k=16 weight_packing=u4 weight_zeros=1"},
     .accepts = "weight.size0=less sorted_token_ids.size0=less",
     // With a gate, two sums are multiplied together.
     .extremes = {{"a", -140, 24},
                  {"weight", -140, 28},
                  {"gate_weight", -140, 28},
                  {"bias", -150, 58},
                  {"gate_bias", -150, 58},
                  {"sorted_weights", -140, 0},
                  {"d", -150, 120},
                  {"a_scale weight_scale gate_scale a_block_scales weight_block_scales gate_block_scales", -8, 8}}},
    {.operation = "moe_weight_gradient",
     .draw = weight_gradient,
     .specimens = {"tokens=7 experts=5 top_k=3 n=8 k=16 scaled=1 bad_count=1"},
     .accepts = "dweight.size0=less",
     .extremes = {{"a", -140, 56}, {"dd", -140, 56}, {"sorted_weights", -140, 0}}},
});

} // namespace
} // namespace hardening
