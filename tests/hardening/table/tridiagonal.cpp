#include "hardening/table.hpp"

namespace hardening {
namespace {

void tridiagonal(Draw& draw) {
    draw.size("m", draw.chance(0.15) ? 5000 : (draw.chance(0.5) ? 600 : 40));
    if (draw.chance(0.5)) draw.size("n", 7);
    if (draw.chance(0.6)) {
        const int64_t batch = draw.batch("batch", 5);
        draw.one_of("broadcast", "none|none|matrix|b");
        if (batch > 0 && draw.chance(0.2)) draw.count("singular", 0, batch - 1);
    }
    draw.one_of("dtype", "f32|f64|c64|c128");
    // Rows of wildly different sizes become such columns in the transpose, which no pivoting by rows can help.
    if (draw.one_of("matrix", "dominant|dominant|random|scaled|hollow|poisson") != "scaled") draw.flag("transpose");
    draw.one_of("layout", "columns|rows|interleaved");
    draw.one_of("corners", "zero|nan");
    draw.flag("in_place");
    if (draw.flag("flags")) draw.one_of("flag_dtype", "i32|u8|bool");
}

const bool registered = add_rows({
    {.operation = "tridiagonal",
     .draw = tridiagonal,
     .specimens = {"batch=2 m=9 n=3 flags=1", "m=3000 n=2"},
     .distinct = "dl d du"},
});

} // namespace
} // namespace hardening
