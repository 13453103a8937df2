// Quantised experts, clamped gates, and the routers of the models that have them.
#include "crosswave/moe.h"

#include "support/testing.hpp"

namespace {

using testing::Sweep;

TEST_CASE("experts of every format", "[medium]") {
    const std::string blocks = "a_block_k=128 weight_block_k=128 weight_block_n=128 ";
    const std::string mx = "weight_packing=e2m1 weight_block_k=32 weight_scale_dtype=u8 ";
    for (const std::string& keys : std::vector<std::string>{
             blocks + "dtype=e4m3 gated=1 activation=silu tokens=70",
             blocks + "dtype=e4m3fnuz pair_rows=1 combine=1 n=264",
             mx + "gated=1 bias=1 activation=silu limit=2 gate_gain=1.702 up_offset=1 k=352",
             mx + "a_packing=e2m1 a_block_k=32 a_scale_dtype=u8 gated=1", mx + "tile_size=32 tokens=90 n=40 combine=1",
             "weight_packing=e2m1 weight_block_k=16 weight_scale_dtype=e4m3 weight_scale=experts gated=1 dtype=f16",
             "weight_packing=u4 weight_block_k=128 weight_zeros=1 weight_scale_dtype=bf16 pair_rows=1 combine=1",
             "dtype=i8 a_scale=1 weight_scale=columns gated=1 activation=gelu_tanh pair_rows=1",
             "dtype=e4m3 a_scale=1 weight_scale=experts combine=1 accumulate=1 atomics=1 out_dtype=f32",
             "weight_dtype=i8 weight_scale=columns tile_size=5", "weight_dtype=e4m3 dtype=f32 n=9 k=21 layout=kn",
             blocks + "dtype=e4m3 bad=0.2 bad_count=1 unrouted=0.2 n=24", "gated=1 activation=silu limit=1 n=24"}) {
        Sweep("moe_gemm").check("tokens=11 experts=3 top_k=2 n=136 k=256 tile_size=16 " + keys);
    }
}

TEST_CASE("routers with a correction bias, groups and shared experts", "[medium]") {
    for (const char* keys :
         {"experts=256 top_k=8 scoring=sigmoid correction_bias=1 groups=8 kept_groups=4 renormalize=1 scale=2.5",
          "experts=384 top_k=9 scoring=sigmoid correction_bias=1 bias_dtype=bf16 renormalize=1 shared_experts=1",
          "experts=160 top_k=6 groups=8 kept_groups=3 scale=16", "experts=30 top_k=4 scoring=sigmoid dtype=bf16",
          "experts=64 top_k=6 scoring=sqrt_softplus correction_bias=1 renormalize=1 index_dtype=i64",
          "experts=1000 top_k=3 groups=100 kept_groups=2 correction_bias=1"}) {
        Sweep("moe_gating").check_repeatable(std::string("tokens=7 ") + keys);
    }
}

} // namespace
