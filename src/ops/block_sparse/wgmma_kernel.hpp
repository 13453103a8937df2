// Hopper's kernel for blocks whose sides are multiples of 64: persistent and warp-specialised, as the GEMM's is.
//
// Rows differ in length, so blocks of threads take their tiles from a counter. One thread does that, looks up the
// row's blocks and drives the copy engine, and runs ahead into the next tile while the warpgroups finish this one.
#pragma once

#include "ops/block_sparse/walk.hpp"
#include "platform/host/launch.hpp"
#include "tile/hopper/wave_output.hpp"
#include "tile/hopper/wgmma_loop.hpp"

namespace cw::block_sparse {

template <int M>
struct WgmmaKernel : KernelDefaults {
    using Arch = Hopper;
    static constexpr int n = 256;
    using Stage = WgmmaStage<M, n>;
    static constexpr int consumers = M / 64;
    static constexpr int consumer_waves = 4 * consumers;
    static constexpr bool trades_registers = consumers > 1;
    static constexpr int threads = 32 * consumer_waves + (trades_registers ? warpgroup_threads : 32);
    static constexpr int stages = (Arch::shared_bytes - 1024 - consumer_waves * sizeof(WaveOutput<n>)) / sizeof(Stage);
    static constexpr unsigned promises = promise::no_spills | promise::matrix_instructions;

    // A task reaches the consumers with its first stage. Each takes a stage or more, so by the time that the producer
    // writes one, they have finished all but the `stages + 1` before it.
    static constexpr unsigned queued_tasks = 8;
    static_assert(queued_tasks >= stages + 2);

    struct Params {
        BoxSource<M> a; // its batches are the blocks of all batches
        BoxSource<n> b; // all its blocks as one matrix
        BoxOutput d;    // the same
        Walk walk;
        Product product;
        int blocks_a_batch; // from one batch of A to the next
        int grid;
    };

    struct SharedStorage {
        Stage tiles[stages];
        WaveOutput<n> outputs[consumer_waves];
        RingBarriers<stages, 1> ring;
        Task tasks[queued_tasks];
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const int wave = wave_uniform(wave_index<32>());
        if (wave == consumer_waves && elect_one()) {
            prefetch_tensor_map(params.a.map);
            prefetch_tensor_map(params.b.map);
            if (params.d.usable) prefetch_tensor_map(params.d.map);
        }
        shared.ring.initialize(consumer_waves);

        if (wave >= consumer_waves) {
            if constexpr (trades_registers) shrink_registers<40>();
            if (wave == consumer_waves && elect_one()) produce(params, shared, static_cast<int>(block));
            wave_sync();
        } else {
            if constexpr (trades_registers) grow_registers<232>();
            count_bad(params, static_cast<int>(block) * consumer_waves + wave);
            consume(params, shared, wave);
        }
    }

  private:
    static CW_DEVICE int steps_a_term(const Params& params) {
        return static_cast<int>(params.product.depth) / step_depth<Half>;
    }
    // An empty row takes one that is skipped, and so stores zeros by the same path as the others.
    static CW_DEVICE int terms_of(const Task& task) { return larger(task.piece.end - task.piece.begin, 1); }

    // A wave to a block row, while the consumers wait for their first stage. All batches have one pattern.
    static CW_DEVICE void count_bad(const Params& params, int first_row) {
        const Product& product = params.product;
        if (product.bad_count == nullptr) return;
        CW_NO_UNROLL
        for (int row = first_row; row < product.pattern.rows; row += params.grid * consumer_waves) {
            product.pattern.count_bad(product.bad_count, {}, row, lane_index<32>(), 32);
        }
        wave_sync();
    }

    static CW_DEVICE void produce(const Params& params, SharedStorage& shared, int tile) {
        const Pattern& pattern = params.product.pattern;
        const int steps = steps_a_term(params);
        RingCursor<stages> cursor;
        CW_NO_UNROLL
        for (unsigned turn = 0;; ++turn) {
            const Task task = params.walk.task(params.product, tile);
            shared.tasks[turn % queued_tasks] = task;
            if (!task.exists()) break;

            const auto batch = static_cast<int>(task.batch);
            const int end = task.piece.begin + terms_of(task);
            CW_NO_UNROLL
            for (int index = task.piece.begin; index < end; ++index) {
                // Late enough to share out the last tiles well, and early enough to hide the wait.
                if (index + 1 == end) tile = params.grid + atomic_add(&params.walk.balance.counts->taken_tiles, 1);
                // A skipped term is fetched from past the end of k, where the engine gives zeros.
                const Term term = index < task.piece.end ? pattern.term({}, index) : Term{};
                const int a_block = term.valid ? batch * params.blocks_a_batch + static_cast<int>(term.a) : 0;
                const int a_step = term.valid ? 0 : steps;
                const int b_step = static_cast<int>(term.valid ? term.b : pattern.b_blocks) * steps;
                CW_NO_UNROLL
                for (int step = 0; step < steps; ++step) {
                    Stage& stage = shared.tiles[cursor.stage];
                    TransactionBarrier& filled = shared.ring.acquire(cursor, sizeof(Stage));
                    params.a.fetch(stage.a, a_block, task.row_tile * M, a_step + step, filled);
                    params.b.fetch(stage.b, batch, task.column_tile * n, b_step + step, filled);
                    cursor.advance();
                }
            }
        }
        shared.ring.acquire(cursor, 0); // delivers the task that does not exist
    }

    static CW_DEVICE void consume(const Params& params, SharedStorage& shared, int wave) {
        const Product& product = params.product;
        RingCursor<stages> cursor;
        WaveOutput<n>& output = shared.outputs[wave];
        const int variant = (product.a.first.dtype == CW_F16 ? 2 : 0) + static_cast<int>(params.b.major);

        PendingRows<n> pending;
        const auto send_pending = [&](int step) CW_INLINE_LAMBDA {
            if (step % 2 == 0 && !pending.empty()) pending.send_some(output, params.d.map);
        };

        CW_NO_UNROLL
        for (unsigned turn = 0;; ++turn) {
            shared.ring.await(cursor);
            const Task& task = shared.tasks[turn % queued_tasks];
            const int steps = wave_uniform(task.exists() ? terms_of(task) * steps_a_term(params) : 0);
            if (steps == 0) break;

            float sums[n / 2] = {}; // or nvcc carries them from tile to tile as integers, and serialises the wgmmas
            with_constant<4>(variant, [&]<class Variant>(Variant) CW_INLINE_LAMBDA {
                using Atom = WgmmaAtom<std::conditional_t<Variant::value >= 2, Half, BFloat16>, n>;
                wgmma_loop<Atom, Major::k, Major{Variant::value % 2}>(sums, shared.tiles, shared.ring, cursor, wave / 4,
                                                                      steps, send_pending);
            });
            pending.send_all(output, params.d.map);

            const Origin origin{0, task.row_tile * M + wave * BoxOutput::rows, task.column_tile * n};
            if (params.d.usable && wave_uniform(task.piece.slot) < 0) {
                const Epilogue scaling{.d = {product.d.first}, .alpha = product.alpha};
                pending.take(sums, scaling, {task.batch, task.piece.row * product.height + origin.row, origin.column});
            } else {
                output.finish_by_slab(sums, params.walk.output_of(product, task), origin);
            }
        }
        pending.send_all(output, params.d.map);
        output.await_free();
    }
};

} // namespace cw::block_sparse
