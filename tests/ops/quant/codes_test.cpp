// Block scales, 4-bit codes, and the quantiser that makes them.
#include "crosswave/quant.h"

#include "support/testing.hpp"

namespace {

using testing::Sweep;

TEST_CASE("fp8 with block scales on both sides", "[medium]") {
    for (const char* keys :
         {"m=136 n=264 k=384 dtype=e4m3 bias=columns", "m=5 n=130 k=1296 dtype=e4m3fnuz scales=none",
          "m=70 n=40 k=256 dtype=e4m3 a_block_scales.order=1,0 b_block_scales.order=1,0 activation=silu",
          "m=9 n=24 k=200 dtype=e5m2 b_dtype=e4m3 b_scale_dtype=bf16 out_dtype=f32"}) {
        Sweep("scaled_gemm").check(std::string("a_block_k=128 b_block_k=128 b_block_n=128 ") + keys);
    }
}

TEST_CASE("MX and NV formats on both sides", "[medium]") {
    const std::string mx = "a_block_k=32 b_block_k=32 a_scale_dtype=u8 b_scale_dtype=u8 ";
    for (const std::string& keys :
         {mx + "dtype=e4m3", mx + "a_packing=e2m1 b_packing=e2m1", mx + "dtype=e4m3 b_packing=e2m1 k=640",
          mx + "a_packing=e2m1 b_packing=e2m1 k=96",
          std::string(
              "a_packing=e2m1 b_packing=e2m1 a_block_k=16 b_block_k=16 a_scale_dtype=e4m3 b_scale_dtype=e4m3")}) {
        Sweep("scaled_gemm").check("m=40 n=136 k=256 scales=tensor " + keys);
    }
}

TEST_CASE("weights of every format are widened", "[medium]") {
    for (const char* keys :
         {"b_packing=e2m1 b_block_k=32 b_scale_dtype=u8 m=16 k=2880 n=40",
          "b_packing=e2m1 b_block_k=16 b_scale_dtype=e4m3 dtype=f16 bias=columns",
          "b_packing=u4 b_block_k=128 b_scale_dtype=bf16 m=130 k=384",
          "b_packing=u4 b_block_k=48 b_zeros=1 b_scale_dtype=f16 dtype=f16 k=272",
          "b_packing=u4 scales=columns m=1 k=1024", "b_dtype=i8 b_block_k=80 b_zeros=1",
          "b_dtype=e4m3 b_block_k=128 b_block_n=128 m=60", "b_dtype=e4m3 b_block_k=32 b_scale_dtype=u8",
          "b_dtype=e5m2fnuz scales=columns", "b_packing=e2m1 b_block_k=32 k=70 n=9 b.offset=1",
          "b_packing=u4 b_block_k=16 dtype=f32 n=20 out_dtype=f32", "b_packing=e2m1 b_block_k=32 k=0"}) {
        Sweep("scaled_gemm").check_repeatable(std::string("m=20 n=136 k=256 dtype=bf16 scales=none ") + keys);
    }
}

TEST_CASE("e8m0's least scale is not 0, and its largest is NaN in its own column", "[medium]") {
    const auto problem = testing::make(
        "scaled_gemm",
        "m=1 n=3 k=128 dtype=bf16 b_packing=e2m1 b_block_k=128 b_scale_dtype=u8 scales=none out_dtype=f32",
        {{"a", problems::reals(CW_BF16, std::vector<double>(128, 0x1p100), {1, 128})},
         {"b", problems::integers(CW_U8, problems::Sizes(192, 0x66), {3, 64})},
         {"b_block_scales", problems::integers(CW_U8, {0, 255, 127}, {3, 1})}});
    for (const cw_candidate& candidate : problem->candidates()) {
        if (candidate.refusal != nullptr) continue;
        INFO(candidate.instance);
        problem->run(candidate.instance);
        const problems::Array d = problem->operand("d").download();
        CHECK(d.at(0) == 0x1p-18);
        CHECK(std::isnan(d.at(1)));
        CHECK(d.at(2) == 0x1p109);
    }
}

TEST_CASE("rows are quantised in blocks, after a gate or a norm", "[medium]") {
    for (const char* keys :
         {"block_size=128 out_dtype=e4m3 norm=rms weight=1 residual=1 residual_out=1",
          "block_size=128 out_dtype=e4m3 gate=1 activation=silu power_of_two=1 scale.order=1,0 n=1536",
          "block_size=32 scale_dtype=u8 out_dtype=e5m2", "block_size=32 scale_dtype=u8 packing=e2m1 n=2880",
          "block_size=32 scale_dtype=u8 out_dtype=e4m3fnuz power_of_two=1 dtype=f32",
          "block_size=16 scale_dtype=e4m3 packing=e2m1 global_scale=1 dtype=f16",
          "block_size=256 n=20008 rows=2 norm=layer", "block_size=64 x.step=2", "gate=1 activation=gelu_tanh n=333",
          "smooth=1 experts=5 top_k=3",
          "smooth=1 experts=3 top_k=2 bad=1 index_dtype=i64 block_size=128 out_dtype=e4m3"}) {
        Sweep("quantize_rows").check(std::string("rows=5 n=520 ") + keys);
    }
}

TEST_CASE("bad blocks are refused", "[small]") {
    const auto problem = testing::make("scaled_gemm", "m=2 n=4 k=64 dtype=bf16 b_packing=u4 b_block_k=32 b_zeros=1");
    using Args = cw_scaled_gemm_args;
    const auto refused = testing::refuser<Args>(*problem);
    refused([](Args& args) { args.b_block_k = 24; }, "b_block_k is 24");
    refused([](Args& args) { args.b_block_k = 16; }, "b_block_scales");
    refused([](Args& args) { args.b_packing = 3; }, "b_packing is 3");
    refused([](Args& args) { args.b_packing = CW_PACKING_E2M1; }, "b_block_zeros");
}

} // namespace
