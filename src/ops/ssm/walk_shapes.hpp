// The shapes of the forward kernel.
#pragma once

#include "ops/ssm/tiling.hpp"
#include "ops/ssm/walk_kernel.hpp"

namespace cw::ssm {

// AMD's chips of wave 32 have too little shared memory for the blocks that NVIDIA's keep resident.
struct Rdna : Architecture<target::wave32 & ~target::nvidia, 64> {};

// For a full chip. On AMD's, 32 KiB of shared memory let two blocks share a compute unit.
template <class Arch>
struct Broad : WalkShape<Arch, 64, 4, 2, true, 16> {
    static constexpr Pace pace = {170, 240, 2};
    static constexpr Pace summary_pace = {130, 190, 2};
};

// Two lanes a channel spend the fewest instructions.
template <>
struct Broad<Ampere> : WalkShape<Ampere, 64, 2, 5, false> {
    static constexpr Pace pace = {85, 190, 5};
    static constexpr Pace summary_pace = {65, 140, 5};
};

// Twice the waves for the same channels, where those are too few to give each scheduler two.
struct Narrow : WalkShape<Ampere, 32, 4, 3, true> {
    static constexpr Pace pace = {42, 90, 3};
};

template <class Shape, Walk Kind>
void launch_walk(const Queue& queue, const WalkParams& params) {
    const int64_t chunks = params.partition.chunks - (Kind == Walk::scan ? 0 : 1);
    dispatch_float_type(params.scan.u.first.dtype, [&]<class T>(T) {
        launch<WalkKernel<Shape, T, Kind>>(queue, {params.scan.sequences.count * chunks * params.partition.slabs()},
                                           params);
    });
}

} // namespace cw::ssm
