// The GEMM kernel of Hopper: persistent and warp-specialised.
//
// One thread of the last warpgroup drives the copy engine, and runs ahead into the next tile while the others, 64
// rows to a warpgroup, finish this one. Blocks of a cluster lie one below the other and share B: each fetches its
// part and multicasts it, which takes a third off the traffic from L2.
#pragma once

#include "platform/launch.hpp"
#include "tile/hopper/wave_output.hpp"
#include "tile/hopper/wgmma_loop.hpp"
#include "tile/product/partial_slots.hpp"

namespace cw::gemm {

template <int M, int N, int Cluster>
struct WgmmaKernel : KernelDefaults {
    using Arch = Hopper;
    using Stage = WgmmaStage<M, N>;
    static constexpr int consumers = M / 64;
    static constexpr int consumer_waves = 4 * consumers;
    static constexpr int threads = (consumers + 1) * warpgroup_threads;
    static constexpr int stages = (Arch::shared_bytes - 1024 - consumer_waves * sizeof(WaveOutput<N>)) / sizeof(Stage);
    static constexpr unsigned promises = promise::no_spills | promise::matrix_instructions;
    static constexpr bool trades_registers = consumers > 1; // a block of 256 threads has all that it can use

    struct Params {
        BoxSource<M> a;
        BoxSource<N / Cluster> b;
        BoxOutput d;
        Schedule schedule;
        Partials partials;
        Epilogue epilogue;
        int clusters;
        bool is_f16;
    };

    struct SharedStorage {
        Stage tiles[stages];
        WaveOutput<N> outputs[consumer_waves];
        RingBarriers<stages, Cluster> ring;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const int wave = wave_uniform(wave_index<32>());
        const int cluster = static_cast<int>(block) / Cluster;
        const int rank = static_cast<int>(block) % Cluster;
        if (wave == consumer_waves && elect_one()) {
            prefetch_tensor_map(params.a.map);
            prefetch_tensor_map(params.b.map);
            if (params.d.usable) prefetch_tensor_map(params.d.map);
        }
        shared.ring.initialize(consumer_waves);

        if (wave >= consumer_waves) {
            if constexpr (trades_registers) shrink_registers<40>();
            if (wave == consumer_waves && elect_one()) produce(params, shared, cluster, rank);
            wave_sync();
        } else {
            if constexpr (trades_registers) grow_registers<232>();
            consume(params, shared, cluster, rank, wave);
        }
        shared.ring.leave();
    }

  private:
    template <class Visit>
    static CW_DEVICE void for_each_segment(const Params& params, int cluster, const Visit& visit) {
        const int items = params.schedule.items();
        CW_NO_UNROLL
        for (int item = cluster; item < items; item += params.clusters) {
            const int segments = params.schedule.segments(item);
            CW_NO_UNROLL
            for (int index = 0; index < segments; ++index) visit(params.schedule.segment(item, index));
        }
    }

    static CW_DEVICE void produce(const Params& params, SharedStorage& shared, int cluster, int rank) {
        constexpr int shared_columns = N / Cluster;
        RingCursor<stages> cursor;
        for_each_segment(params, cluster, [&](const Segment& segment) CW_INLINE_LAMBDA {
            const auto [batch, row, column] = segment.tile;
            CW_NO_UNROLL
            for (int turn = 0; turn < segment.steps.count; ++turn) {
                const int step = segment.steps[turn];
                Stage& stage = shared.tiles[cursor.stage];
                TransactionBarrier& filled = shared.ring.acquire(cursor, sizeof(Stage));
                params.a.fetch(stage.a, batch, (row * Cluster + rank) * M, step, filled);
                params.b.template fetch<Cluster>(stage.b + rank * shared_columns * step_bytes, batch,
                                                 column * N + rank * shared_columns, step, filled);
                cursor.advance();
            }
        });
    }

    static CW_DEVICE void consume(const Params& params, SharedStorage& shared, int cluster, int rank, int wave) {
        RingCursor<stages> cursor;
        WaveOutput<N>& output = shared.outputs[wave];
        // Types and layouts change only the immediates of a dozen instructions, so one kernel holds all eight loops.
        const int variant =
            (params.is_f16 ? 4 : 0) + 2 * static_cast<int>(params.a.major) + static_cast<int>(params.b.major);

        PendingRows<N> pending;
        const auto send_pending = [&](int step) CW_INLINE_LAMBDA {
            if (step % 4 == 0 && !pending.empty()) pending.send_some(output, params.d.map);
        };

        for_each_segment(params, cluster, [&](const Segment& segment) CW_INLINE_LAMBDA {
            float sums[N / 2];
            with_constant<8>(variant, [&]<class Variant>(Variant) CW_INLINE_LAMBDA {
                using Atom = WgmmaAtom<std::conditional_t<Variant::value >= 4, Half, BFloat16>, N>;
                wgmma_loop<Atom, Major{Variant::value / 2 % 2}, Major{Variant::value % 2}>(
                    sums, shared.tiles, shared.ring, cursor, wave / 4, segment.steps.count, send_pending);
            });
            pending.send_all(output, params.d.map);

            const int row = rank * M + wave * BoxOutput::rows;
            const Origin origin = params.partials.origin_of(segment.tile).moved(row, 0);
            if (!params.epilogue.contains(origin)) return;
            if (segment.slot >= 0) {
                output.store_partial(sums,
                                     params.partials.slots + segment.slot * params.partials.slot_floats() + row * N);
            } else if (params.d.usable) {
                pending.take(sums, params.epilogue, origin);
            } else {
                output.finish_by_slab(sums, params.epilogue, origin);
            }
        });
        pending.send_all(output, params.d.map);
        output.await_free();
    }
};

} // namespace cw::gemm
