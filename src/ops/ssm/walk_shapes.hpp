// The shapes of the forward kernel.
#pragma once

#include "ops/ssm/tiling.hpp"
#include "ops/ssm/walk_kernel.hpp"

namespace cw::ssm {

// For a full chip.
template <int WaveSize>
struct Broad;

// Two lanes a channel spend the fewest instructions.
template <>
struct Broad<32> : WalkShape<32, 64, 2, 5, false> {
    static constexpr Pace pace = {85, 125, 5};
    static constexpr Pace summary_pace = {72, 100, 5};
};

// A wave for each SIMD, and shared memory for two blocks on a compute unit.
template <>
struct Broad<64> : WalkShape<64, 64, 4, 2, true, 16> {
    static constexpr Pace pace = {170, 240, 2};
    static constexpr Pace summary_pace = {130, 190, 2};
};

// Twice the waves for the same channels, where those are too few to give each scheduler two.
struct Narrow : WalkShape<32, 32, 4, 3, true> {
    static constexpr Pace pace = {47, 70, 5};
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
