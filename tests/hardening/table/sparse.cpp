#include "hardening/table.hpp"

namespace hardening {
namespace {

constexpr std::string_view value_types = "f32|f32|f16|bf16|f64|c64|c128";

// Returns the type of the values.
std::string_view matrix(Draw& draw, int64_t most) {
    const std::string_view pattern = draw.one_of("pattern", "random|random|skewed|skewed|stencil27|rmat");
    if (pattern == "stencil27") {
        draw.count("side", 0, 5);
    } else if (pattern == "rmat") {
        draw.count("levels", 0, 7);
    } else {
        draw.size("m", most);
        draw.size("k", most);
        if (pattern == "skewed") draw.size("longest", 10 * most);
        if (pattern == "random") draw.sometimes("density", "0|0.003|0.1|0.3");
    }
    const bool sorted = draw.one_of("format", "csr|coo") == "csr" || draw.flag("sorted", 0.5);
    if (sorted) draw.flag("hint");
    draw.flag("shuffle");
    draw.one_of("index", index_widths);
    draw.sometimes("row_index", index_widths);
    draw.sometimes("padding", "1|7|300");
    draw.one_of("pad_with", "zeros|out_of_range");
    draw.sometimes("bad", "1|9");
    draw.flag("bad_count", 0.7);
    return draw.one_of("dtype", value_types);
}

void product(Draw& draw, int64_t most) {
    const std::string_view dtype = matrix(draw, most);
    bool complex = dtype.starts_with('c');
    if (dtype.ends_with("16") || (dtype == "f32" && draw.chance(0.5))) { // 16-bit operands are summed in f32 only
        draw.sometimes("dense_dtype", floating);
        draw.sometimes("out_dtype", floating);
    } else {
        if (!complex) complex = draw.sometimes("dense_dtype", "f32|f64|c64|c128").starts_with('c');
        draw.sometimes("out_dtype", complex ? "c64|c128" : "f32|f64");
        if (draw.chance(0.1)) draw.one_of("compute", complex ? "c128" : "f64");
    }
    draw.flags("transpose atomics");
    draw.sometimes("alpha", "0|-0.5|2");
    draw.sometimes("beta", "1|-0.25");
    if (complex) draw.sometimes(draw.pick("alpha_imaginary|beta_imaginary"), "1|-2");
}

void plan_or_order(Draw& draw) {
    if (!draw.flag("plan", 0.25) && draw.flag("order", 0.3)) draw.one_of("order_dtype", index_widths);
}

void spmv(Draw& draw) {
    product(draw, 300);
    plan_or_order(draw);
}

void spmm(Draw& draw) {
    product(draw, 80);
    draw.size("n", draw.chance(0.15) ? 150 : 32);
    if (draw.chance(0.7)) return plan_or_order(draw);
    draw.flag("share_b");
    if (draw.count("batch", 1, 3) > 1) draw.one_of("batched", "all|values|none");
}

void sddmm(Draw& draw) {
    const std::string_view dtype = matrix(draw, 80);
    if (dtype.ends_with("16") || dtype == "f32") draw.sometimes(draw.pick("dense_dtype|b_dtype"), floating);
    if (dtype.starts_with('c')) draw.sometimes(draw.pick("dense_dtype|b_dtype"), "f32|f64|c64|c128");
    draw.sometimes("alpha", "0|-0.5|2");
    draw.sometimes("beta", "1|-0.25");
    if (dtype.starts_with('c')) draw.sometimes(draw.pick("alpha_imaginary|beta_imaginary"), "1|-2");
    draw.size("n", draw.chance(0.15) ? 150 : 32);
    if (draw.chance(0.6)) return;
    draw.flag("share_b");
    if (draw.count("batch", 1, 3) > 1) draw.one_of("batched", "all|values|none");
}

void order(Draw& draw) {
    matrix(draw, 200);
    draw.flag("transpose");
    draw.one_of("order_dtype", index_widths);
}

void to_dense(Draw& draw) { matrix(draw, 150); }

void result(Draw& draw) {
    draw.one_of("out_index", index_widths);
    draw.one_of("out_pad_with", "zeros|out_of_range");
    draw.sometimes("count", "0");
}

void from_dense(Draw& draw) {
    const bool wide = draw.chance(0.2);
    draw.size("m", wide ? 5 : 150);
    draw.size("k", wide ? 6000 : 150);
    draw.one_of("dtype", value_types);
    draw.sometimes("density", "0|0.002|0.5|1");
    draw.one_of("format", "csr|coo");
    if (draw.chance(0.5)) draw.size("capacity", 2000);
    draw.flag("bad_count", 0.7);
    result(draw);
}

void convert(Draw& draw) {
    matrix(draw, 200);
    draw.flags("transpose sort_columns");
    draw.one_of("out_format", "csr|coo");
    result(draw);
}

const bool registered = add_rows({
    {.operation = "spmv",
     .draw = spmv,
     .specimens = {"m=9 k=13 beta=1 index=i64 bad_count=1", "m=9 k=13 format=coo sorted=0 transpose=1"},
     .distinct = "a_values",
     .accepts = "?.longest_row=most",
     .extremes = {{"a_values x", -160, 112}, {"y", -160, 125}}},
    {.operation = "spmm",
     .draw = spmm,
     .specimens = {"m=9 k=13 n=4 batch=2 index=i64 bad_count=1", "m=9 k=13 n=4 format=coo transpose=1"},
     .distinct = "a_values",
     .accepts = "?.longest_row=most",
     .extremes = {{"a_values b", -160, 112}, {"c", -160, 125}}},
    {.operation = "sddmm",
     .draw = sddmm,
     .specimens = {"m=9 k=13 n=4 batch=2 index=i64 bad_count=1", "m=9 k=13 n=4 format=coo beta=1"},
     .accepts = "?.longest_row=most",
     .extremes = {{"a b", -160, 112}, {"c_values", -160, 125}}},
    {.operation = "sparse_order",
     .draw = order,
     .specimens = {"m=9 k=13 transpose=1 bad_count=1", "m=9 k=13 format=coo sorted=0 index=i64"},
     .distinct = "a_values",
     .accepts = "?.longest_row=most",
     .extremes = {{"a_values"}}},
    {.operation = "sparse_to_dense",
     .draw = to_dense,
     .specimens = {"m=9 k=13 index=i64 bad_count=1", "m=9 k=13 format=coo sorted=0"},
     .distinct = "a_values",
     .accepts = "?.longest_row=most",
     .extremes = {{"a_values", -160, 112}}},
    {.operation = "sparse_from_dense",
     .draw = from_dense,
     .specimens = {"m=9 k=13 density=0.3 bad_count=1", "m=9 k=13 density=0.3 format=coo"},
     .accepts = "?.longest_row=most",
     .extremes = {{"dense"}}},
    {.operation = "sparse_convert",
     .draw = convert,
     .specimens = {"m=9 k=13 transpose=1 bad_count=1",
                   "m=9 k=13 format=coo sorted=0 index=i64 sort_columns=1 out_format=coo"},
     .distinct = "a_values",
     .accepts = "?.longest_row=most",
     .extremes = {{"a_values"}}},
});

} // namespace
} // namespace hardening
