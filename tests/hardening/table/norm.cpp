#include "hardening/table.hpp"

namespace hardening {
namespace {

// Returns whether there is a gate.
bool norm_settings(Draw& draw) {
    const int64_t widest = draw.chance(0.15) ? 20000 : (draw.chance(0.5) ? 2000 : 100);
    draw.size("rows", 20000 / widest + 1);
    if (draw.chance(0.3)) {
        const int64_t group_size = draw.size("group_size", widest / 4);
        draw.set("n", group_size * draw.integer(1, 4));
    } else {
        draw.size("n", widest);
    }
    draw.one_of("dtype", floating);
    for (const char* key : {"weight_dtype", "residual_dtype", "out_dtype"}) draw.sometimes(key, floating);
    draw.one_of("kind", "layer|rms");
    draw.flags("weight bias in_place");
    draw.sometimes("centre", "3|-20");
    if (draw.extreme()) draw.sometimes("epsilon", "1e-12|1e-30|1e-44");
    if (draw.one_of("gate", "none|none|before|after") == "none") {
        draw.flags("row_scale residual residual_out");
        return false;
    }
    draw.sometimes("z_dtype", floating);
    return true;
}

void norm(Draw& draw) {
    norm_settings(draw);
    draw.flag("statistics");
}

void norm_backward(Draw& draw) {
    if (norm_settings(draw)) draw.flag("dz", 0.8);
    draw.flags("dweight dbias");
}

const bool registered = add_rows({
    {.operation = "norm",
     .draw = norm,
     .specimens = {"rows=3 n=40 row_scale=1 residual=1 statistics=1", "rows=3 n=40 group_size=8 gate=after"},
     // Only s and y must fit in f32.
     .extremes =
         {{"x row_scale z", -160, 121}, {"residual", -160, 126}, {"weight z", -160, 112}, {"bias z", -160, 112}}},
    {.operation = "norm_backward",
     .draw = norm_backward,
     .specimens = {"rows=3 n=40 row_scale=1 residual=1", "rows=3 n=40 group_size=8 gate=after"},
     .distinct = "mean rstd",
     .extremes = {{"x z", -160, 121},
                  {"dy weight z row_scale", -100, 32},
                  {"dy bias", -160, 112},
                  {"dresidual_out row_scale", -160, 112},
                  {"mean rstd", 0, 0, ""}}},
});

} // namespace
} // namespace hardening
