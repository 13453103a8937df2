// The family block_sparse.
#include <algorithm>

#include "hardening/table.hpp"
#include "hardening/table/products.hpp"

namespace hardening {
namespace {

int64_t block_side(Draw& draw) {
    return draw.tidy() || draw.chance(0.3) ? int64_t{16} << draw.integer(0, 3) : std::max<int64_t>(draw.length(40), 1);
}

void blocks(Draw& draw) {
    const int64_t height = block_side(draw);
    const int64_t width = draw.chance(0.6) ? height : block_side(draw);
    draw.list("block", {height, width});
    draw.set("m", height * draw.integer(draw.chance(0.05) ? 0 : 1, std::max<int64_t>(100 / height, 2)));
    draw.set("k", width * draw.integer(draw.chance(0.05) ? 0 : 1, std::max<int64_t>(200 / width, 2)));
}

// Returns the batch axes.
std::vector<int64_t> contents(Draw& draw) {
    draw.one_of("dtype", floating);
    draw.one_of("index_dtype", index_widths);
    draw.one_of("density", "0|0.1|0.5|0.5|0.5|1");
    const std::vector<int64_t> batch = draw.integers(draw.chance(0.6) ? 0 : draw.integer(1, 2), 1, 2);
    draw.list("batch", batch);
    return batch;
}

// Each of `operands` has batch axes that broadcast to the output's.
void pattern(Draw& draw, std::string_view operands) {
    const std::vector<int64_t> batch = contents(draw);
    for (const std::string_view name : split(operands, ' ')) {
        std::vector<int64_t> own(batch.begin() + draw.integer(0, std::ssize(batch)), batch.end());
        for (int64_t& size : own) size = draw.chance(0.2) ? 1 : size;
        if (!batch.empty()) draw.list(std::string(name) + ".batch", own);
    }
    draw.sometimes("full_every", "1|3");
    draw.sometimes("padding", "1|5");
    draw.flags("scrambled bad_count");
    draw.sometimes("bad_indices", "1|4");
    if (draw.chance(0.15)) draw.count("bad_offsets", 1, 2);
}

void product(Draw& draw, std::string_view operands, std::string_view hint) {
    pattern(draw, operands);
    draw.size("n", draw.chance(0.2) ? 140 : 40);
    draw.sometimes(hint, "1|4|1000000");
    draw.sometimes("out_dtype", floating);
    draw.sometimes("alpha", "0|-0.5|2");
    draw.sometimes("activation", activations);
    if (!draw.sometimes("beta", "1|-0.25").empty() && !draw.flag("in_place")) draw.sometimes("c_dtype", floating);
}

void bsr_mm(Draw& draw) {
    blocks(draw);
    product(draw, "pattern values b", "longest_row");
}

void scatter_mm(Draw& draw) {
    for (const char* key : {"m", "k"}) draw.set(key, draw.chance(0.05) ? 0 : block_side(draw));
    for (const char* key : {"a_blocks", "b_blocks", "d_blocks"}) draw.batch(key, 4);
    product(draw, "pattern a b", "longest_sum");
}

void from_dense(Draw& draw) {
    blocks(draw);
    contents(draw);
    draw.flags("count bad_count");
    if (draw.chance(0.5)) draw.size("capacity", 20);
}

void to_dense(Draw& draw) {
    blocks(draw);
    pattern(draw, "pattern values");
}

const bool registered = add_rows({
    {.operation = "bsr_mm",
     .draw = bsr_mm,
     .specimens = {"block=3,5 m=9 k=25 n=7 batch=2 beta=1 bad_count=1 index_dtype=i64",
                   "block=16 m=48 k=64 n=8 beta=1"},
     .accepts = "a.longest_row=most",
     .extremes = {{"values b", -160, 112}, {"c d", -160, 125}}},
    {.operation = "scatter_mm",
     .draw = scatter_mm,
     .specimens = {"m=16 k=32 n=8 a_blocks=3 b_blocks=5 d_blocks=6 beta=1 bad_count=1 index_dtype=i64"},
     .accepts = "longest_sum=most a.size0=less b.size0=less pairs.size0=less",
     .extremes = {{"a b", -160, 112}, {"c d", -160, 125}}},
    {.operation = "bsr_from_dense",
     .draw = from_dense,
     .specimens = {"block=3,7 m=12 k=28 batch=2 bad_count=1"},
     .accepts = "b.longest_row=most",
     .extremes = {{"dense"}}},
    {.operation = "bsr_to_dense",
     .draw = to_dense,
     .specimens = {"block=3,7 m=12 k=28 batch=2 bad_count=1 index_dtype=i64"},
     .accepts = "a.longest_row=most",
     .extremes = {{"values"}}},
});

} // namespace
} // namespace hardening
