#include "hardening/table.hpp"

namespace hardening {
namespace {

// The operands move together, so that the solution stays within its type.
void draw_magnitudes(Draw& draw, int64_t reach, std::string_view matrix) {
    if (matrix == "scaled") reach -= 40;
    draw.set("exponent", draw.chance(0.7) ? (draw.chance(0.5) ? reach : -reach) : draw.integer(-reach, reach));
    if (matrix != "dominant") return;
    draw.sometimes("d.fill", "constant");
    for (const char* key : {"dl.fill", "du.fill"}) draw.sometimes(key, "constant|zero");
}

void tridiagonal(Draw& draw) {
    draw.size("m", draw.chance(0.15) ? 5000 : (draw.chance(0.5) ? 600 : 40));
    if (draw.chance(0.5)) draw.size("n", 7);
    if (draw.chance(0.6)) {
        const int64_t batch = draw.batch("batch", 5);
        draw.one_of("broadcast", "none|none|matrix|b");
        if (batch > 0 && draw.chance(0.2)) draw.count("singular", 0, batch - 1);
    }
    const std::string_view dtype = draw.one_of("dtype", "f32|f64|c64|c128");
    // Rows of wildly different sizes become such columns in the transpose, which no pivoting by rows can help.
    const std::string_view matrix = draw.one_of("matrix", "dominant|dominant|random|scaled|hollow|poisson");
    if (matrix != "scaled") draw.flag("transpose");
    draw.one_of("layout", "columns|rows|interleaved");
    draw.one_of("corners", "zero|nan");
    draw.flag("in_place");
    if (draw.extreme()) draw_magnitudes(draw, dtype == "f32" || dtype == "c64" ? 124 : 1020, matrix);
    if (draw.flag("flags")) draw.one_of("flag_dtype", "i32|u8|bool");
}

const bool registered = add_rows({
    {.operation = "tridiagonal",
     .draw = tridiagonal,
     .specimens = {"batch=2 m=9 n=3 flags=1", "m=3000 n=2"},
     .distinct = "dl d du",
     .extremes = {{"dl d du", 0, 0, ""}, {"b x", -30, 30}}},
});

} // namespace
} // namespace hardening
