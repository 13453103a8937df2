// The shapes of the forward kernels.
#pragma once

#include "ops/ssm/scan/specialised_kernel.hpp"
#include "ops/ssm/scan/tiling.hpp"
#include "ops/ssm/scan/walk_kernel.hpp"

namespace cw::ssm {

// For a full chip. On AMD's, 32 KiB of shared memory let two blocks share a compute unit.
template <class Arch>
struct Broad : WalkShape<Arch, 64, 4, 2, 16> {
    template <class T, Walk Kind>
    using Kernel = WalkKernel<Broad, T, Kind>;
    static constexpr Pace pace = {170, 240, 2};
    static constexpr Pace summary_pace = {130, 190, 2};
};

// Two lanes a channel spend the fewest instructions.
template <>
struct Broad<Ampere> : WalkShape<Ampere, 64, 2, 3> {
    template <class T, Walk Kind>
    using Kernel = SpecialisedKernel<Broad, T, Kind>;
    static constexpr Pace pace = {90, 122, 3};
    static constexpr Pace summary_pace = {70, 100, 3};
};

// Twice the waves for the same channels, where those are too few to give each scheduler one.
struct Narrow : WalkShape<Ampere, 32, 4, 2> {
    template <class T, Walk Kind>
    using Kernel = SpecialisedKernel<Narrow, T, Kind>;
    static constexpr Pace pace = {50, 80, 2};
};

template <class Shape, Walk Kind>
void launch_walk(const Queue& queue, const WalkParams& params) {
    const int64_t chunks = params.partition.chunks - (Kind == Walk::scan ? 0 : 1);
    dispatch_float_type(params.scan.u.first.dtype, [&]<class T>(T) {
        launch<typename Shape::template Kernel<T, Kind>>(
            queue, {params.scan.sequences.count() * chunks * params.partition.slabs()}, params);
    });
}

} // namespace cw::ssm
