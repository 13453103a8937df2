// The product kernel of every chip but Hopper: a block takes one item of the schedule through a main loop.
#pragma once

#include "tile/product/partials.hpp"
#include "tile/product/slab.hpp"
#include "tile/product/sources.hpp"

namespace cw {

// A source is made from its view, a batch and its first outer index.
template <class ViewA, class ViewB, class Final>
struct TiledParams {
    ViewA a;
    ViewB b;
    Schedule schedule;
    Partials partials;
    Final epilogue;
};

template <class Loop, class SourceA, class SourceB, int Resident, class ParamsType>
struct TiledKernel {
    using Shape = typename Loop::Shape;
    using Arch = typename Shape::Arch;
    using Params = ParamsType;
    static constexpr int threads = Shape::threads;
    static constexpr int resident_blocks = Resident;
    static constexpr unsigned promises =
        (SourceA::tuned ? promise::no_spills : 0) | (Shape::Atom::on_matrix_cores ? promise::matrix_instructions : 0);

    union SharedStorage {
        typename Loop::template Storage<SourceA, SourceB> tiles;
        BlockSlabs<Shape> slabs;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const int item = static_cast<int>(block);
        CW_NO_UNROLL
        for (int index = 0; index < params.schedule.segments(item); ++index) {
            if (index > 0) shared_sync(); // the slabs of the segment before
            typename Shape::WaveSums sums;
            multiply(params, shared, params.schedule.segment(item, index), sums);
            shared_sync();

            // Worked out again, since keeping it would take registers from the main loop.
            const Segment segment = params.schedule.segment(wave_uniform(item), index);
            shared.slabs.finish(sums, SegmentOutput(params.epilogue, params.partials, segment),
                                params.partials.origin_of(segment.tile));
        }
    }

  private:
    static CW_DEVICE void multiply(const Params& params, SharedStorage& shared, const Segment& segment,
                                   typename Shape::WaveSums& sums) {
        const Origin origin = params.partials.origin_of(segment.tile);
        Loop::run(shared.tiles, SourceA(params.a, origin.batch, origin.row),
                  SourceB(params.b, origin.batch, origin.column), segment.steps, sums);
    }
};

} // namespace cw
