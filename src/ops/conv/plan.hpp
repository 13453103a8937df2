// What one implicit-GEMM instance would do with one problem. See dispatch/product_rows.hpp.
#pragma once

#include "dispatch/operand_plan.hpp"
#include "dispatch/product_rows.hpp"
#include "ops/conv/problem.hpp"
#include "tile/product/partial_slots.hpp"

namespace cw::conv {

struct KernelProfile {
    TileProfile tile; // its k is set by the problem's type
    Access access;    // chunks or boxes
};

// Channels that are not whole, aligned chunks are copied into some that are: x once, never its patches.
struct Plan {
    Offer offer;
    Images x;
    int channels; // of a group, with any padding
    PackJob x_pack;
    size_t x_offset;
    MatrixView filter; // [groups][filters][taps x channels]
    PackJob filter_pack;
    size_t filter_offset;
    TilePlan tiles;
    Partials partials;
    size_t partials_offset;
    size_t shifts_offset;
    ConvEpilogue epilogue;
};

Plan make_plan(const Device& device, const Problem& problem, const KernelProfile& kernel, Split split);

void execute(const Queue& queue, const Problem& problem, const KernelProfile& kernel, Split split, void* workspace,
             void (*multiply)(const Queue&, const Problem&, const Plan&));

// The one stride that walks these axes in row-major order, or -1.
struct Extent {
    int64_t size;
    int64_t stride;
};
int64_t joint_stride(std::initializer_list<Extent> axes);

} // namespace cw::conv
