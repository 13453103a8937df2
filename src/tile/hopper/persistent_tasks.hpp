// How a schedule deals its work to the producer and the consumers of wgmma_kernel.hpp.
#pragma once

#include <concepts>

#include "tile/hopper/tma_source.hpp"
#include "tile/product/schedule.hpp"

namespace cw {

// Where a wave is in the grid.
struct Worker {
    int cluster;
    int clusters;
    int rank; // of its block in the cluster
    int wave;
};

// Some steps of a cluster's tile.
struct Fetch {
    TmaStart a;
    TmaStart b;
    Steps steps;
    int b_lead = 0; // B's step is this much later than A's
};

// Where part of a split tile goes.
struct PartialRows {
    float* first;
    int64_t pitch;
    int columns;
};

// For a store that needs nothing from the host.
struct NoStoreParams {
    template <class Schedule, class Final>
    static NoStoreParams of(const Schedule& /*schedule*/, const Final& /*epilogue*/) {
        return {};
    }
    static CW_DEVICE void prefetch_maps() {}
};

// A schedule specialises this with:
//   Storage<Stages>     what it needs in shared memory
//   produce             calls `visit` with each Fetch
//   consume             calls `visit` with each task, which has `steps()` and what the kernel's store asks of it
template <class Schedule, class Form>
struct PersistentTasks;

template <std::derived_from<TileSchedule> Schedule, class Form>
struct PersistentTasks<Schedule, Form> {
    template <int Stages>
    struct Storage {};

    // Steps from one piece of the last task's rows to the next: seldom enough that each has left shared memory.
    static constexpr int store_period = 4;

    struct Task {
        const TileSchedule& schedule;
        Segment segment;

        [[nodiscard]] CW_DEVICE int steps() const { return segment.steps.count; }
        [[nodiscard]] CW_DEVICE Origin origin() const { return schedule.origin_of(segment.tile); }
        // These three are for a main loop that reads scales itself.
        [[nodiscard]] CW_DEVICE int step(int turn) const { return segment.steps[turn]; }
        [[nodiscard]] CW_DEVICE Start start_of_a() const { return {origin().batch, origin().row}; }
        [[nodiscard]] CW_DEVICE Start start_of_b() const { return {origin().batch, origin().column}; }
        [[nodiscard]] CW_DEVICE bool is_partial() const { return segment.slot >= 0; }
        [[nodiscard]] CW_DEVICE PartialRows partial_rows(int row) const {
            return {schedule.sums_in(segment.slot) + row * Form::Tile::n, Form::Tile::n, Form::Tile::n};
        }
        // Calls `visit` with the Output of a whole tile, and the tile's origin in that.
        template <class Final, class Visit>
        CW_DEVICE void with_output(const Final& epilogue, const Visit& visit) const {
            visit(epilogue, origin());
        }
    };

    static int64_t batches(const TileSchedule& schedule) { return schedule.batches; }

    template <class Shared, class Cursor, class Visit>
    static CW_DEVICE void produce(const Schedule& schedule, Shared& shared, Cursor& cursor, const Worker& worker,
                                  const Visit& visit) {
        consume(schedule, shared, cursor, worker, [&](const Task& task) CW_INLINE_LAMBDA {
            using Tile = typename Form::Tile;
            const auto [batch, row, column] = task.segment.tile;
            visit(Fetch{{batch, row * Tile::cluster * Tile::m}, {batch, column * Tile::n}, task.segment.steps});
        });
    }

    template <class Shared, class Cursor, class Visit>
    static CW_DEVICE void consume(const Schedule& schedule, Shared& /*shared*/, Cursor& /*cursor*/,
                                  const Worker& worker, const Visit& visit) {
        const int items = schedule.items();
        CW_NO_UNROLL
        for (int item = worker.cluster; item < items; item += worker.clusters) {
            const int segments = schedule.segments(item);
            CW_NO_UNROLL
            for (int index = 0; index < segments; ++index) visit(Task{schedule, schedule.segment(item, index)});
        }
    }
};

} // namespace cw
