#include "hardening/table.hpp"
#include "hardening/table/products.hpp"

namespace hardening {
namespace {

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

const bool registered = add_rows({
    {.operation = "gemm",
     .draw = gemm,
     .specimens = {"batch=2 m=5 n=7 k=9 beta=1 bias=columns", "m=8 n=24 k=1030 beta=2"},
     // Sums are f32, and none of their parts may overflow it.
     .extremes = {{"a b", -160, 112}, {"c d", -160, 125}, {"bias", -160, 125}}},
});

} // namespace
} // namespace hardening
