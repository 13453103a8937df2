#include "hardening/table.hpp"

namespace hardening {
namespace {

void gated_activation(Draw& draw) {
    draw.size("rows", 40);
    draw.size("n", 300);
    draw.one_of("dtype", floating);
    for (const char* key : {"up_dtype", "out_dtype"}) draw.sometimes(key, floating);
    draw.one_of("activation", "none|relu|gelu|silu|gelu_tanh|squared_relu");
    draw.flag("in_place");
}

// Each product must fit in f32, and so must a squared gate.
const bool registered = add_rows({
    {.operation = "gated_activation",
     .draw = gated_activation,
     .specimens = {"rows=3 n=40"},
     .extremes = {{"gate", -160, 60}, {"up", -160, 120}, {"gate up", -160, 60}}},
    {.operation = "gated_activation_backward",
     .draw = gated_activation,
     .specimens = {"rows=3 n=40"},
     .extremes = {{"gate", -160, 60}, {"dy up", -160, 120}, {"gate up dy", -160, 60}}},
});

} // namespace
} // namespace hardening
