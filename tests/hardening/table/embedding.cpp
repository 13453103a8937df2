// The family embedding.
#include <algorithm>

#include "hardening/table.hpp"

namespace hardening {
namespace {

constexpr std::string_view row_types = "fp32|fp16|fp8|int8|int4|int2";

void request(Draw& draw) {
    draw.count("tables", 1, 5);
    draw.size("batch", 40);
    draw.list("rows", draw.integers(2, 1, 60));
    draw.list("length", draw.integers(2, 0, 14));
    draw.flag("ragged", 0.7);
    if (draw.chance(0.15)) draw.size("long_bag", 1500);
    draw.sometimes("zipf", "1.2");
    draw.sometimes("absent", "0.1|1");
    draw.sometimes("bad", "0.03");
    draw.one_of("index_dtype", index_widths);
    draw.sometimes("offset_dtype", index_widths);
}

void remapping(Draw& draw, bool hashed) {
    draw.sometimes("pruned", "0,1|1,1,0|0");
    draw.sometimes("remap_dtype", index_widths);
    if (!hashed) return;
    draw.sometimes("load", "0.1|0.9|1");
    draw.sometimes("hash_bits", "32|64");
    draw.sometimes("first_key", "1000000");
}

void row_format(Draw& draw) {
    draw.sometimes("row_alignment", "1|2|4|8|128");
    if (draw.chance(0.3)) {
        draw.count("fp8_exponent_bits", 2, 5);
        draw.count("fp8_exponent_bias", 5, 20);
    }
}

void lookup(Draw& draw) {
    request(draw);
    row_format(draw);
    std::string types = "type=";
    types.append(draw.pick(row_types));
    if (draw.chance(0.5)) types.append(",").append(draw.pick(row_types));
    draw.add(types);
    std::vector<int64_t> dimensions(draw.one_of("pooling", "sum|sum|mean|none") == "none" ? 1 : draw.integer(1, 3));
    for (int64_t& dimension : dimensions) dimension = std::max<int64_t>(draw.length(draw.chance(0.1) ? 600 : 100), 1);
    draw.list("dimension", dimensions);
    draw.one_of("out_dtype", "f16|bf16|f32|u8");
    draw.one_of("bad_index", "skip|row_zero|strict");
    draw.flags("weighted count");
    const std::string_view remap = draw.sometimes("remap", "hashmap|array");
    if (!remap.empty()) remapping(draw, remap == "hashmap");
    if (!draw.sometimes("placement", "1|2,0|2,1,0").empty() && !draw.sometimes("cache_hits", "0.5").empty()) {
        draw.one_of("location_dtype", index_widths);
    }
}

template <bool Hashed>
void pruned_lookup(Draw& draw) {
    request(draw);
    remapping(draw, Hashed);
    if (!draw.flag("in_place")) draw.sometimes("out_dtype", index_widths);
}

void bounds_check(Draw& draw) {
    request(draw);
    draw.one_of("mode", "warn|ignore|fatal");
    draw.sometimes("bad_offsets", "0.02|0.3");
}

void dequantize(Draw& draw) {
    draw.size("rows", 40);
    draw.size("dimension", draw.chance(0.1) ? 1500 : 150);
    draw.one_of("type", row_types);
    draw.one_of("dtype", floating);
    row_format(draw);
}

void quantize(Draw& draw) {
    dequantize(draw);
    draw.sometimes("range", "0.001|300");
    draw.sometimes("fp8_largest", "0.5|100");
}

const bool registered = add_rows({
    {.operation = "embedding_lookup",
     .draw = lookup,
     .specimens = {"tables=3 batch=5 length=2 dimension=8 weighted=1 remap=hashmap placement=2,1,0 cache_hits=0.5 "
                   "index_dtype=i64 location_dtype=i64",
                   "tables=3 batch=5 length=2 dimension=8 remap=array pooling=none"},
     .contiguous = "weights",
     .contiguous_rows = "cache",
     .accepts = "weights.size0=less host_weights.size0=less hash_table.size0=less remap_array.size0=less "
                "cache.size?=less out.size1=less hash_bits=*",
     .extremes = {{"index_weights", -160, 96}}},
    {.operation = "pruned_hashmap_lookup",
     .draw = pruned_lookup<true>,
     .specimens = {"tables=3 batch=5 length=2 index_dtype=i64"},
     .accepts = "hash_table.size0=less"},
    {.operation = "pruned_array_lookup",
     .draw = pruned_lookup<false>,
     .specimens = {"tables=3 batch=5 length=2 index_dtype=i64"},
     .accepts = "remap_array.size0=less"},
    {.operation = "embedding_bounds_check",
     .draw = bounds_check,
     .specimens = {"tables=3 batch=5 length=2 bad=0.2 index_dtype=i64"},
     .accepts = "indices.size0=less"},
    {.operation = "embedding_quantize",
     .draw = quantize,
     .specimens = {"rows=3 dimension=24"},
     .contiguous_rows = "table",
     .accepts = "values.size1=less",
     .extremes = {{"values", -160, 6}}}, // an integer row's scale and bias are f16
    {.operation = "embedding_dequantize",
     .draw = dequantize,
     .specimens = {"rows=3 dimension=24"},
     .contiguous_rows = "table",
     .accepts = "values.size1=less"},
});

} // namespace
} // namespace hardening
