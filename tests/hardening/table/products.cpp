// The families gemm, quant and conv.
#include <algorithm>

#include "hardening/table.hpp"

namespace hardening {
namespace {

constexpr std::string_view activations = "relu|gelu|silu";
constexpr std::string_view fp8 = "e4m3|e5m2|e4m3fnuz|e5m2fnuz";

void product_sizes(Draw& draw, int64_t most_depth) {
    draw.size("m", draw.chance(0.3) ? 20 : 150);
    draw.size("n", 150);
    draw.size("k", draw.chance(0.1) ? 4 * most_depth : most_depth);
}

void gemm(Draw& draw) {
    product_sizes(draw, 160);
    draw.one_of("dtype", floating);
    draw.sometimes("out_dtype", floating);
    draw.one_of("layout", "nt|nn|tn|tt");
    if (draw.chance(0.25)) {
        draw.batch("batch", 3);
        draw.one_of("broadcast", "none|a|b");
    }
    draw.sometimes("alpha", "0|-0.5|2");
    if (!draw.sometimes("beta", "1|-0.25").empty() && !draw.flag("in_place")) draw.sometimes("c_dtype", floating);
    if (!draw.sometimes("bias", "columns|rows").empty()) draw.sometimes("bias_dtype", floating);
    draw.sometimes("activation", activations);
}

void scaled_gemm(Draw& draw) {
    product_sizes(draw, 260);
    if (draw.chance(0.5)) {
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
    const std::string_view format = draw.one_of("format", "gptq|plain|gptq_v2|awq|pk_i4|signed");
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
}

void conv2d(Draw& draw) {
    draw.batch("batch", 2);
    draw.size("height", 10);
    draw.size("width", 12);
    const bool depthwise = draw.chance(0.2);
    int64_t groups = draw.chance(0.7) ? 1 : draw.integer(2, 3);
    if (depthwise) groups = std::max<int64_t>(draw.length(40), 1);
    draw.set("groups", groups);
    draw.set("channels", groups * (depthwise ? 1 : draw.length(48)));
    draw.set("filters", groups * (depthwise ? draw.integer(1, draw.tidy() ? 1 : 2) : draw.length(72 / groups)));
    draw.list("taps", draw.integers(2, 1, 4));
    const int64_t unit =
        draw.chance(0.1) ? int64_t{1} << draw.integer(3, 24) : 1; // the image is a speck in its padding
    const auto pair = [&](const char* key, int64_t least) {
        std::vector<int64_t> values = draw.integers(2, least, 3);
        for (int64_t& value : values) value *= unit;
        draw.list(key, values);
    };
    if (unit > 1 || draw.chance(0.4)) pair("stride", 1);
    if (draw.chance(0.4)) pair("dilation", 1);
    if (draw.chance(0.6)) pair("pad", 0);
    if (draw.chance(0.6)) pair("pad_after", 0);

    const bool has_bias = draw.flag("bias");
    if (draw.one_of("dtype", "i8|i8|f16|bf16") != "i8") {
        draw.sometimes("out_dtype", floating);
        if (has_bias) draw.sometimes("bias_dtype", floating);
        return void(draw.sometimes("activation", activations));
    }
    draw.sometimes("x_zero_point", "-128|127|3");
    const std::string_view out = draw.one_of("out_dtype", "i8|i8|i32|f16|bf16|f32");
    if (out == "i32") return;
    draw.sometimes("scale", "none|tensor");
    draw.sometimes("activation", out == "i8" ? "relu" : activations);
    if (out == "i8") draw.sometimes("y_zero_point", "-128|127|-5");
}

const bool registered = add_rows({
    {.operation = "gemm",
     .draw = gemm,
     .specimens = {"batch=2 m=5 n=7 k=9 beta=1 bias=columns", "m=8 n=24 k=1030 beta=2"}},
    {.operation = "scaled_gemm",
     .draw = scaled_gemm,
     .specimens = {"m=5 n=7 k=9 zero_point=rows bias=columns", "m=8 n=24 k=1030 dtype=e4m3"}},
    {.operation = "convert_fp8", .draw = convert_fp8, .specimens = {"sizes=3,5,7"}},
    {.operation = "pack_weights",
     .draw = stored_weights,
     .specimens = {"k=72 n=40 group_size=32 act_order=1", "k=70 n=9 format=plain"},
     .contiguous = "packed",
     .aligned = "packed"},
    {.operation = "unpack_weights", .draw = unpack_weights, .specimens = {"k=72 n=40 group_size=32 act_order=1"}},
    {.operation = "weight_only_gemm",
     .draw = weight_only_gemm,
     .specimens = {"m=5 k=72 n=40 group_size=32 act_order=1 bias=1"}},
    {.operation = "quantize_rows",
     .draw = quantize_rows,
     .specimens = {"rows=3 n=40 norm=layer residual=1 residual_out=1 weight=1 bias=1 smooth=1"}},
    {.operation = "conv2d",
     .draw = conv2d,
     .specimens = {"batch=2 height=7 width=11 channels=16 filters=8 taps=3,4 bias=1",
                   "batch=2 height=7 width=11 channels=8 filters=8 groups=8 dtype=f16"}},
});

} // namespace
} // namespace hardening
