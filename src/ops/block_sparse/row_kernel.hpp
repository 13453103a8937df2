// A block row as a GEMM whose k is its blocks laid end to end: a block of threads takes one tile of it through one of
// the GEMM's main loops.
#pragma once

#include "ops/block_sparse/strip_sources.hpp"
#include "platform/host/launch.hpp"
#include "tile/product/slab.hpp"

namespace cw::block_sparse {

struct RowParams {
    MatrixView a;
    MatrixView b;
    Walk walk;
    Product product;
};

template <class Loop, class SourceA, class SourceB, int Resident>
struct RowKernel {
    using Shape = typename Loop::Shape;
    using Arch = typename Shape::Arch;
    using Params = RowParams;
    static constexpr int threads = Shape::threads;
    static constexpr int resident_blocks = Resident;
    static constexpr unsigned promises =
        (SourceA::tuned ? promise::no_spills : 0) | (Shape::Atom::on_matrix_cores ? promise::matrix_instructions : 0);

    // On AMD the task waits for the epilogue in scalar registers. On NVIDIA it would take some from the main loop.
    static constexpr bool parks_task = !all_have<Arch, feature::scalar_registers>;
    struct Nothing {};

    // Each thread lists one strip, so a longer row takes several passes.
    struct SharedStorage {
        union {
            typename Loop::template Storage<SourceA, SourceB> tiles;
            BlockSlabs<Shape> slabs;
        };
        typename SourceA::Entry a_strips[threads];
        typename SourceB::Entry b_strips[threads];
        [[no_unique_address]] std::conditional_t<parks_task, Task, Nothing> task;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        Task task = params.walk.task(params.product, static_cast<unsigned>(block));
        if (!task.exists()) return;
        count_bad(params.product, task);
        if constexpr (parks_task) {
            if (thread_index() == 0) shared.task = task;
        }
        typename Shape::WaveSums sums;
        multiply(params, shared, task, sums);
        shared_sync();
        if constexpr (parks_task) task = shared.task;
        shared.slabs.finish(sums, params.walk.output_of(params.product, task),
                            {0, task.row_tile * Shape::m, task.column_tile * Shape::n});
    }

  private:
    // The first tile of a block row counts for all of them.
    static CW_DEVICE void count_bad(const Product& product, const Task& task) {
        if (product.bad_count == nullptr || (task.row_tile | task.column_tile) != 0) return;
        if (!product.batches.opens_pattern(task.batch)) return;
        const Shifts batch = product.batches.at(task.batch);
        if (task.piece.slot >= 0 && task.piece.begin != product.pattern.range(batch, task.piece.row).begin) return;
        product.pattern.count_bad(product.bad_count, batch, task.piece.row, opaque(thread_index()), threads);
    }

    static CW_DEVICE void multiply(const Params& params, SharedStorage& shared, const Task& task,
                                   typename Shape::WaveSums& sums) {
        const Shifts batch = params.product.batches.at(task.batch);
        const SourceA a(params.a, batch.a, task.row_tile * Shape::m, shared.a_strips);
        const SourceB b(params.b, batch.b, task.column_tile * Shape::n, shared.b_strips);
        const auto strips_a_term = static_cast<int>(divide_up(params.product.depth, strip_depth));
        const int end = task.piece.end * strips_a_term;
        CW_NO_UNROLL
        for (int first = task.piece.begin * strips_a_term; first < end; first += threads) {
            list_strip(params, shared, batch, first + opaque(thread_index()), end, strips_a_term);
            shared_sync();
            const int steps = divide_up(smaller(end - first, threads), strips_a_step<typename Shape::Element>);
            Loop::run(shared.tiles, a, b, {0, steps}, sums);
            if (first + threads < end) shared_sync(); // frees the tiles and the lists for the next pass
        }
    }

    // A skipped term is missing from both operands, since zeros would not cancel a NaN in the other.
    static CW_DEVICE void list_strip(const Params& params, SharedStorage& shared, const Shifts& batch, unsigned strip,
                                     unsigned end, unsigned strips_a_term) {
        const Term term = strip < end ? params.product.pattern.term(batch, strip / strips_a_term) : Term{};
        const auto first_k = static_cast<int>(strip % strips_a_term * strip_depth);
        shared.a_strips[thread_index()] = SourceA::entry(params.a, term.valid ? term.a : -1, first_k);
        shared.b_strips[thread_index()] = SourceB::entry(params.b, term.valid ? term.b : -1, first_k);
    }
};

} // namespace cw::block_sparse
