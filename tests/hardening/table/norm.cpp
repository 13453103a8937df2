#include "hardening/table.hpp"

namespace hardening {
namespace {

// Returns whether there is a gate.
bool norm_settings(Draw& draw) {
    const int64_t widest = draw.chance(0.15) ? 20000 : (draw.chance(0.5) ? 2000 : 100);
    draw.size("rows", 20000 / widest + 1);
    const bool has_groups = draw.chance(0.3);
    const int64_t width = has_groups ? draw.size("group_size", widest / 4) : draw.size("n", widest);
    if (has_groups) draw.set("n", width * draw.integer(1, 4));
    draw.one_of("dtype", floating);
    for (const char* key : {"weight_dtype", "residual_dtype", "out_dtype"}) draw.sometimes(key, floating);
    draw.one_of("kind", "layer|layer|rms|rms_zero_centered");
    draw.flags("weight bias in_place");
    draw.sometimes("centre", "3|-20");
    if (draw.extreme()) draw.sometimes("epsilon", "1e-12|1e-30|1e-44");
    // A huge row that is constant after its gate needs the mean of the device's own silu, which the host lacks.
    const bool may_gate_before = !draw.extreme() || width > 1;
    if (draw.one_of("gate", may_gate_before ? "none|none|none|before|after|sigmoid" : "none|none|after|sigmoid") ==
        "none") {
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
     // Each step of the formula must fit in f32; the squares need not.
     .extremes = {{"x row_scale z", -160, 121},
                  {"residual", -160, 126},
                  {"weight", -160, 112},
                  {"weight z", -160, 112},
                  {"bias z", -160, 112}}},
    {.operation = "norm_backward",
     .draw = norm_backward,
     .specimens = {"rows=3 n=40 row_scale=1 residual=1", "rows=3 n=40 group_size=8 gate=after"},
     .distinct = "mean rstd",
     .extremes = {{"x"},
                  {"x z", -160, 121, "zero"},
                  {"z", -60, 127},
                  {"x dy weight", -300, 104},
                  {"dy weight z row_scale", -100, 32},
                  {"dy weight", -160, 32},
                  {"dy z", -160, 112},
                  {"dy", -160, 112},
                  {"weight", -160, 112},
                  {"dy bias", -160, 112},
                  {"dresidual_out row_scale", -160, 112},
                  {"mean rstd", 0, 0, ""}}},
});

} // namespace
} // namespace hardening
