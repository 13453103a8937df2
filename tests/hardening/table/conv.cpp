#include <algorithm>

#include "hardening/table.hpp"
#include "hardening/table/products.hpp"

namespace hardening {
namespace {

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
    {.operation = "conv2d",
     .draw = conv2d,
     .specimens = {"batch=2 height=7 width=11 channels=16 filters=8 taps=3,4 bias=1",
                   "batch=2 height=7 width=11 channels=8 filters=8 groups=8 dtype=f16"},
     .extremes = {{"x filter", -160, 112}, {"bias", -160, 125}, {"scale", -160, 100}}},
});

} // namespace
} // namespace hardening
