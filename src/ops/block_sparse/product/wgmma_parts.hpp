// Block rows as the tasks of tile/hopper/wgmma_kernel.hpp. Rows differ in length, so producers take their tiles from a
// counter, look up their blocks, and tell the consumers. A's batches are the blocks of all batches, and B is one
// matrix.
#pragma once

#include "ops/block_sparse/product/schedule.hpp"
#include "tile/hopper/persistent_tasks.hpp"
#include "tile/wave.hpp"

namespace cw {

template <class Form>
struct PersistentTasks<block_sparse::BlockRowSchedule, Form> {
    using Schedule = block_sparse::BlockRowSchedule;
    using Tile = typename Form::Tile;
    static constexpr int store_period = 2; // rows are short

    // A tile reaches the consumers with its first stage. Each takes a stage or more, so by the time that the producer
    // posts one, they have finished all but the `Stages + 1` before it.
    static constexpr unsigned queued = 8;
    template <int Stages>
    struct Storage {
        static_assert(queued >= Stages + 2);
        block_sparse::RowTask posted[queued];
    };

    struct Task {
        const Schedule& schedule;
        const block_sparse::RowTask& own; // stays in shared memory, and so takes no register from the main loop
        int step_count;

        [[nodiscard]] CW_DEVICE int steps() const { return step_count; }
        [[nodiscard]] CW_DEVICE Origin in_block() const {
            return {0, own.row_tile * Tile::m, own.column_tile * Tile::n};
        }
        [[nodiscard]] CW_DEVICE Origin origin() const {
            return {own.batch, own.piece.row * schedule.height + in_block().row, in_block().column};
        }
        [[nodiscard]] CW_DEVICE bool is_partial() const { return wave_uniform(own.piece.slot) >= 0; }
        [[nodiscard]] CW_DEVICE PartialRows partial_rows(int row) const {
            const auto [batch, first_row, column] = in_block().moved(row, 0);
            const int64_t pitch = schedule.partial_pitch();
            return {schedule.sums_of(own.piece.slot, own.batch) + first_row * pitch + column, pitch,
                    within_tile(pitch - column, Tile::n)};
        }
        template <class Visit>
        CW_DEVICE void with_output(const block_sparse::BlockEpilogue& epilogue, const Visit& visit) const {
            visit(epilogue.of_block(schedule.batches.at(own.batch), own.piece.row), in_block());
        }
    };

    static int64_t batches(const Schedule& schedule) { return schedule.batches.count; }

    template <class Shared, class Cursor, class Visit>
    static CW_DEVICE void produce(const Schedule& schedule, Shared& shared, Cursor& cursor, const Worker& worker,
                                  const Visit& visit) {
        const int steps = steps_a_term(schedule);
        int tile = worker.cluster;
        CW_NO_UNROLL
        for (unsigned turn = 0;; ++turn) {
            const block_sparse::RowTask task = schedule.task(tile);
            shared.tasks.posted[turn % queued] = task;
            if (!task.exists()) break;

            const auto batch = static_cast<int>(task.batch);
            const int end = task.piece.begin + terms_of(task);
            CW_NO_UNROLL
            for (int index = task.piece.begin; index < end; ++index) {
                // Late enough to share out the last tiles well, and early enough to hide the wait.
                if (index + 1 == end) tile = worker.clusters + atomic_add(&schedule.balance.counts->taken_tiles, 1);
                // A skipped term is fetched from past the end of k, where TMA gives zeros.
                const auto term = index < task.piece.end ? schedule.pattern.term({}, index) : block_sparse::Term{};
                const int a_block = term.valid ? batch * schedule.blocks_a_batch + static_cast<int>(term.a) : 0;
                const int a_step = term.valid ? 0 : steps;
                const int b_step = static_cast<int>(term.valid ? term.b : schedule.pattern.b_blocks) * steps;
                visit(Fetch{{a_block, task.row_tile * Tile::m},
                            {batch, task.column_tile * Tile::n},
                            {a_step, steps},
                            b_step - a_step});
            }
        }
        shared.ring.acquire(cursor, 0); // delivers the task that does not exist
    }

    template <class Shared, class Cursor, class Visit>
    static CW_DEVICE void consume(const Schedule& schedule, Shared& shared, Cursor& cursor, const Worker& worker,
                                  const Visit& visit) {
        count_bad(schedule, worker);
        CW_NO_UNROLL
        for (unsigned turn = 0;; ++turn) {
            shared.ring.await(cursor);
            const block_sparse::RowTask& task = shared.tasks.posted[turn % queued];
            const int steps = wave_uniform(task.exists() ? terms_of(task) * steps_a_term(schedule) : 0);
            if (steps == 0) return;
            visit(Task{schedule, task, steps});
        }
    }

  private:
    static CW_DEVICE int steps_a_term(const Schedule& schedule) {
        return static_cast<int>(schedule.depth) / step_depth<Half>;
    }
    // An empty row takes one that is skipped, and so stores zeros by the same path as the others.
    static CW_DEVICE int terms_of(const block_sparse::RowTask& task) {
        return larger(task.piece.end - task.piece.begin, 1);
    }

    // A wave to a block row, while the consumers wait for their first stage. All batches have one pattern.
    static CW_DEVICE void count_bad(const Schedule& schedule, const Worker& worker) {
        if (schedule.bad_count == nullptr) return;
        constexpr int waves = Form::consumer_waves;
        CW_NO_UNROLL
        for (int row = worker.cluster * waves + worker.wave; row < schedule.pattern.rows;
             row += worker.clusters * waves) {
            schedule.pattern.count_bad(schedule.bad_count, {}, row, lane_index<32>(), 32);
        }
        wave_sync();
    }
};

} // namespace cw
