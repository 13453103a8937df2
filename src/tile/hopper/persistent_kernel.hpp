// The frame of a persistent, warp-specialised product: one thread drives the copy engine through a ring of stages, and
// runs ahead into the next segment while the warpgroups before it finish this one.
//
// A Product has `Stage`, `Output` (a wave's shared memory), `consumers` (warpgroups), `cluster`, `resident`, and:
//   Params     with `schedule` and `clusters`
//   Producer   made for a tile; `fetch(stage, step, barrier)` starts the copies of `bytes()`
//   Consumer   one for the life of a wave; `run` takes a segment from the ring to memory, and `finish` ends its stores
#pragma once

#include "platform/device/next_launch.hpp"
#include "platform/host/launch.hpp"
#include "tile/hopper/ring.hpp"
#include "tile/hopper/wgmma_atom.hpp"
#include "tile/product/schedule.hpp"

namespace cw {

// Where a consuming wave is.
struct WavePlace {
    int rank; // of its block in the cluster
    int wave;
};

template <class Product>
struct PersistentKernel {
    using Arch = Hopper;
    using Params = typename Product::Params;
    using Stage = typename Product::Stage;
    static constexpr int cluster = Product::cluster;
    static constexpr int consumer_waves = 4 * Product::consumers;
    static constexpr int resident_blocks = Product::resident;
    // Alone on its unit, the producer comes with a whole warpgroup whose registers it can hand over.
    static constexpr bool trades_registers = Product::consumers > 1 && resident_blocks == 1;
    static constexpr int threads = 32 * consumer_waves + (trades_registers ? warpgroup_threads : 32);
    // The driver keeps 1 KiB for each block, and the barriers take another with their padding.
    static constexpr int usable_bytes = (Arch::shared_bytes + 1024) / resident_blocks - 2048;
    static constexpr int stages = (usable_bytes - consumer_waves * sizeof(typename Product::Output)) / sizeof(Stage);
    static constexpr unsigned promises = promise::no_spills | promise::matrix_instructions;

    struct SharedStorage {
        Stage tiles[stages];
        typename Product::Output outputs[consumer_waves];
        RingBarriers<stages, cluster> ring;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        constexpr int producer_registers = Product::consumers == 2 ? 40 : 32;
        const WavePlace place{static_cast<int>(block) % cluster, wave_uniform(wave_index<32>())};
        const int first_item = static_cast<int>(block) / cluster;
        if (place.wave == consumer_waves && elect_one()) Product::Producer::prefetch_maps(params);
        shared.ring.initialize(consumer_waves);
        admit_next_launch(); // which adds up the split tiles, if there are any

        if (place.wave >= consumer_waves) {
            if constexpr (trades_registers) shrink_registers<producer_registers>();
            if (place.wave == consumer_waves && elect_one()) produce(params, shared, first_item, place.rank);
            wave_sync();
        } else {
            if constexpr (trades_registers) grow_registers<(512 - producer_registers) / Product::consumers / 8 * 8>();
            consume(params, shared, first_item, place);
        }
        shared.ring.leave();
    }

  private:
    template <class Visit>
    static CW_DEVICE void for_each_segment(const Params& params, int first_item, const Visit& visit) {
        const int items = params.schedule.items();
        CW_NO_UNROLL
        for (int item = first_item; item < items; item += params.clusters) {
            const int segments = params.schedule.segments(item);
            CW_NO_UNROLL
            for (int index = 0; index < segments; ++index) visit(params.schedule.segment(item, index));
        }
    }

    static CW_DEVICE void produce(const Params& params, SharedStorage& shared, int first_item, int rank) {
        RingCursor<stages> cursor;
        for_each_segment(params, first_item, [&](const Segment& segment) CW_INLINE_LAMBDA {
            const typename Product::Producer producer(params, segment.tile, rank);
            CW_NO_UNROLL
            for (int turn = 0; turn < segment.steps.count; ++turn) {
                TransactionBarrier& filled = shared.ring.acquire(cursor, producer.bytes());
                producer.fetch(shared.tiles[cursor.stage], segment.steps[turn], filled);
                cursor.advance();
            }
        });
    }

    static CW_DEVICE void consume(const Params& params, SharedStorage& shared, int first_item, WavePlace place) {
        RingCursor<stages> cursor;
        typename Product::Consumer consumer;
        for_each_segment(params, first_item, [&](const Segment& segment) CW_INLINE_LAMBDA {
            consumer.run(params, shared, cursor, segment, place);
        });
        consumer.finish(params, shared.outputs[place.wave]);
    }
};

} // namespace cw
