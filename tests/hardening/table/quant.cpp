#include "hardening/table.hpp"
#include "hardening/table/products.hpp"

namespace hardening {
namespace {

constexpr std::string_view fp8 = "e4m3|e5m2|e4m3fnuz|e5m2fnuz";

constexpr Extreme finite_weights = {"scales", -160, 14}; // in f16 too

void scaled_gemm(Draw& draw) {
    product_sizes(draw, 260);
    if (!draw.extreme() && draw.chance(0.4)) {
        coded_operands(draw, "b_");
    } else if (draw.chance(0.5)) {
        draw.sometimes("zero_point", "tensor|rows");
        if (draw.chance(0.25)) return draw.add("out_dtype=i32");
    } else {
        draw.one_of("dtype", fp8);
        draw.sometimes("b_dtype", fp8);
    }
    draw.one_of("out_dtype", floating);
    draw.one_of("scales", "none|lines|tensor|rows|columns");
    if (!draw.sometimes("bias", "columns|rows").empty()) draw.sometimes("bias_dtype", floating);
    draw.sometimes("activation", activations);
}

void convert_fp8(Draw& draw) {
    std::vector<int64_t> sizes = draw.integers(draw.integer(0, 7), 1, 3);
    if (draw.chance(0.9)) sizes.push_back(draw.length(sizes.size() > 3 ? 40 : 2000));
    draw.list("sizes", sizes);
    draw.one_of("dtype", draw.chance(0.5) ? fp8 : floating);
    draw.one_of("out_dtype", draw.chance(0.7) ? fp8 : floating);
    draw.sometimes("factor", "0.5|-3|0|1000|1e-4");
}

void stored_weights(Draw& draw) {
    const std::string_view format = draw.one_of("format", "gptq|plain|gptq_v2|gptq_per_field|awq|pk_i4|signed");
    if (format != "awq" && format != "pk_i4") draw.one_of("bits", "4|8");
    if (format != "pk_i4") draw.flag("zeros", 0.7);
    draw.size("n", 150);
    const int64_t depth = draw.size("k", 300);
    const int64_t group_size = draw.set("group_size", draw.chance(0.2) ? 0 : int64_t{32} << draw.integer(0, 2));
    if (group_size != 0 && draw.flag("act_order", 0.3)) {
        draw.set("groups", (depth + group_size - 1) / group_size + draw.integer(0, 2));
    }
    draw.one_of("dtype", "f16|bf16");
    draw.sometimes("scales_dtype", floating);
}

void unpack_weights(Draw& draw) {
    stored_weights(draw);
    draw.sometimes("out_dtype", floating);
}

void weight_only_gemm(Draw& draw) {
    unpack_weights(draw);
    draw.size("m", draw.chance(0.5) ? 20 : 140);
    draw.flag("bias");
    draw.sometimes("activation", activations);
}

void quantize_rows(Draw& draw) {
    const bool wide = draw.chance(0.15);
    draw.size("rows", wide ? 3 : 20);
    draw.size("n", wide ? 20000 : 1200);
    draw.one_of("dtype", floating);
    if (draw.one_of("norm", "none|layer|rms") != "none") draw.flags("weight bias");
    draw.sometimes("residual_dtype", floating);
    if (!draw.flag("in_place", 0.2)) draw.flags("residual residual_out");
    if (draw.flag("smooth")) draw.sometimes("smooth_dtype", floating);
    if (draw.chance(0.5)) draw.one_of("out_dtype", fp8);
    if (draw.extreme() || draw.chance(0.6)) return;
    draw.set("n", 8 * draw.length(wide ? 2500 : 150));
    draw.one_of("block_size", "16|32|64|128|256");
    draw.one_of("scale_dtype", "f32|u8");
    draw.flag("power_of_two");
    if (draw.flag("gate")) draw.sometimes("activation", activations);
}

const bool registered = add_rows({
    {.operation = "scaled_gemm",
     .draw = scaled_gemm,
     .specimens = {"m=5 n=7 k=9 zero_point=rows bias=columns", "m=8 n=24 k=1030 dtype=e4m3",
                   "m=5 n=7 k=9 zero_point=rows out_dtype=i32",
                   "m=5 n=7 k=96 a_block_k=32 b_block_k=16 b_block_n=2 b_packing=u4 b_zeros=1"},
     // A sum meets one scale at a time, and the first product must not underflow.
     .extremes = {{"a b a_scale b_scale", -160, 112},
                  {"a b a_scale", -100},
                  {"a b b_scale", -100},
                  {"bias", -160, 125},
                  {"a_block_scales b_block_scales", -8, 8}}},
    {.operation = "convert_fp8", .draw = convert_fp8, .specimens = {"sizes=3,5,7"}, .extremes = {{"x"}}},
    {.operation = "pack_weights",
     .draw = stored_weights,
     .specimens = {"k=72 n=40 group_size=32 act_order=1", "k=70 n=9 format=plain"},
     .contiguous = "packed",
     .aligned = "packed",
     .extremes = {finite_weights}},
    {.operation = "unpack_weights",
     .draw = unpack_weights,
     .specimens = {"k=72 n=40 group_size=32 act_order=1"},
     .extremes = {finite_weights}},
    {.operation = "weight_only_gemm",
     .draw = weight_only_gemm,
     .specimens = {"m=5 k=72 n=40 group_size=32 act_order=1 bias=1"},
     .extremes = {finite_weights, {"a scales", -160, 112}, {"bias", -160, 125}}},
    {.operation = "quantize_rows",
     .draw = quantize_rows,
     .specimens =
         {"rows=3 n=40 norm=layer residual=1 residual_out=1 weight=1 bias=1 smooth=1",
          "rows=3 n=64 gate=1 block_size=16 packing=e2m1 scale_dtype=e4m3 global_scale=1 smooth=1 experts=5 top_k=2"},
     .accepts = "smooth.size0=less",
     // Each step's result must lie within f32's range.
     .extremes = {{"x", -160, 124},
                  {"residual", -160, 124},
                  {"weight", -160, 118},
                  {"bias", -160, 124},
                  {"x smooth", -300, 122},
                  {"residual smooth", -300, 122},
                  {"weight smooth", -300, 116},
                  {"bias smooth", -300, 122},
                  {"smooth", -160, 116},
                  {"gate global_scale", -8, 8}}},
});

} // namespace
} // namespace hardening
