#pragma once

#include "dispatch/product/planner.hpp"
#include "ops/conv/epilogue.hpp"
#include "ops/conv/operands.hpp"

namespace cw::conv {

struct Problem {
    using Arguments = ProductArguments<PatchView, FilterView, TileSchedule, ConvEpilogue>;

    cw_dtype dtype; // of x and the filter
    int element_bytes;
    int64_t images;
    int groups;
    int channels; // of a group
    int x_zero_point;
    Images x;
    Images filter;
    ConvEpilogue epilogue; // with the geometry, and the counts of pixels and filters

    [[nodiscard]] bool empty() const { return epilogue.pixels == 0 || epilogue.filters == 0; }
    [[nodiscard]] std::string summary() const;
    [[nodiscard]] double flops() const;
    [[nodiscard]] double bytes() const;
};

// Channels that are not whole, aligned chunks are copied into some that are: x once, never its patches.
const char* plan(Planner<Problem::Arguments>& planner, const Problem& problem);

template <class Tile, class... Types>
using Convolution = Product<Tile, Each<Patches, Types...>, Each<Filters, Types...>, TileSchedule, ConvEpilogue>;

// Calls `visit` with a value of the inputs' type.
template <class Visit>
void dispatch_input_type(cw_dtype dtype, const Visit& visit) {
    if (dtype == CW_I8) return visit(int8_t{});
    if (dtype == CW_F16) return visit(Half{});
    visit(BFloat16{});
}

void add_wgmma_instances(Table<Problem>& table);
void add_tiled_instances(Table<Problem>& table);
void add_direct_instances(Table<Problem>& table);

} // namespace cw::conv
