// A block row is a GEMM whose k is its blocks laid end to end. This is one tile of it, as a task of
// tile/product/tiled_kernel.hpp.
#pragma once

#include "ops/block_sparse/product/operands.hpp"
#include "ops/block_sparse/product/schedule.hpp"
#include "tile/product/tiled_kernel.hpp"

namespace cw {

template <class Form>
class TiledTask<block_sparse::BlockRowSchedule, Form> {
    using Schedule = block_sparse::BlockRowSchedule;
    using RowTask = block_sparse::RowTask;
    using Shape = typename Form::Shape;
    using EntryA = typename Form::SourceA::Entry;
    using EntryB = typename Form::SourceB::Entry;
    static constexpr int threads = Shape::threads;
    // The task must wait for the epilogue somewhere that takes no register from the main loop.
    static constexpr bool parks_task = !all_have<typename Shape::Arch, feature::scalar_registers>;
    struct Nothing {};

  public:
    // Each thread lists one sub-block, so a longer row takes several passes.
    struct Storage {
        EntryA a[threads];
        EntryB b[threads];
        [[no_unique_address]] std::conditional_t<parks_task, RowTask, Nothing> task;
    };

    template <class Params, class Visit>
    static CW_DEVICE void for_each(const Params& params, Storage& storage, int64_t block, const Visit& visit) {
        const RowTask task = params.schedule.task(static_cast<unsigned>(block));
        if (!task.exists()) return;
        count_bad(params.schedule, task);
        if constexpr (parks_task) {
            if (thread_index() == 0) storage.task = task;
        }
        visit(TiledTask(params.schedule, storage, task));
    }

    [[nodiscard]] CW_DEVICE block_sparse::ListedStart<EntryA> start_of_a() const {
        return {batch_.a, task_.row_tile * Shape::m, storage_.a};
    }
    [[nodiscard]] CW_DEVICE block_sparse::ListedStart<EntryB> start_of_b() const {
        return {batch_.b, task_.column_tile * Shape::n, storage_.b};
    }
    static CW_DEVICE bool is_needed() { return true; }

    template <class Params, class Multiply>
    CW_DEVICE void for_each_pass(const Params& params, const Multiply& multiply) const {
        const auto a_term = static_cast<int>(divide_up(schedule_.depth, block_sparse::subblock_depth));
        const int end = task_.piece.end * a_term;
        CW_NO_UNROLL
        for (int first = task_.piece.begin * a_term; first < end; first += threads) {
            list(params, first + opaque(thread_index()), end, a_term);
            shared_sync();
            multiply(Steps{
                0, divide_up(smaller(end - first, threads), block_sparse::subblocks_a_step<typename Shape::Element>)});
            if (first + threads < end) shared_sync(); // frees the tiles and the lists for the next pass
        }
    }

    template <class Sums, class Staging>
    CW_DEVICE void store(const Sums& sums, const block_sparse::BlockEpilogue& epilogue, Staging& staging) {
        shared_sync();
        if constexpr (parks_task) task_ = storage_.task;
        staging.finish(sums, schedule_.output_of(task_, epilogue),
                       {0, task_.row_tile * Shape::m, task_.column_tile * Shape::n});
    }

  private:
    CW_DEVICE TiledTask(const Schedule& schedule, Storage& storage, const RowTask& task)
        : schedule_(schedule), storage_(storage), task_(task), batch_(schedule.batches.at(task.batch)) {}

    // The first tile of a block row counts for all of them.
    static CW_DEVICE void count_bad(const Schedule& schedule, const RowTask& task) {
        if (schedule.bad_count == nullptr || (task.row_tile | task.column_tile) != 0) return;
        if (!schedule.batches.opens_pattern(task.batch)) return;
        const block_sparse::Shifts batch = schedule.batches.at(task.batch);
        if (task.piece.slot >= 0 && task.piece.begin != schedule.pattern.range(batch, task.piece.row).begin) return;
        schedule.pattern.count_bad(schedule.bad_count, batch, task.piece.row, opaque(thread_index()), threads);
    }

    // A skipped term is missing from both operands, since zeros would not cancel a NaN in the other.
    template <class Params>
    CW_DEVICE void list(const Params& params, unsigned subblock, unsigned end, unsigned a_term) const {
        const auto term = subblock < end ? schedule_.pattern.term(batch_, subblock / a_term) : block_sparse::Term{};
        const auto first_k = static_cast<int>(subblock % a_term * block_sparse::subblock_depth);
        storage_.a[thread_index()] = Form::SourceA::entry(params.a, term.valid ? term.a : -1, first_k);
        storage_.b[thread_index()] = Form::SourceB::entry(params.b, term.valid ? term.b : -1, first_k);
    }

    const Schedule& schedule_;
    Storage& storage_;
    RowTask task_;
    block_sparse::Shifts batch_;
};

} // namespace cw
