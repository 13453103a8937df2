// A block row as a GEMM whose k is its blocks laid end to end: a block of threads takes one tile of it through one of
// the GEMM's main loops.
#pragma once

#include "ops/block_sparse/strip_sources.hpp"
#include "platform/launch.hpp"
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
        promise::no_spills | (Shape::Atom::on_matrix_cores ? promise::matrix_instructions : 0);

    // Each thread lists one strip, so a longer row takes several passes.
    struct SharedStorage {
        union {
            typename Loop::template Storage<SourceA, SourceB> tiles;
            BlockSlabs<Shape> slabs;
        };
        typename SourceA::Entry a_strips[threads];
        typename SourceB::Entry b_strips[threads];
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Product& product = params.product;
        const Task task = params.walk.task(product, static_cast<unsigned>(block));
        if (!task.exists()) return;
        const Shifts batch = product.batches.at(task.batch);
        const int first_row = task.row_tile * Shape::m;
        const int first_column = task.column_tile * Shape::n;
        const SourceA a(params.a, batch.a, first_row, shared.a_strips);
        const SourceB b(params.b, batch.b, first_column, shared.b_strips);
        const auto strips_a_term = static_cast<int>(divide_up(product.depth, strip_depth));

        typename Shape::WaveSums sums;
        const int end = task.piece.end * strips_a_term;
        CW_NO_UNROLL
        for (int first = task.piece.begin * strips_a_term; first < end; first += threads) {
            list_strip(params, shared, batch, first + opaque(thread_index()), end, strips_a_term);
            shared_sync();
            const int steps = divide_up(smaller(end - first, threads), strips_a_step<typename Shape::Element>);
            Loop::run(shared.tiles, a, b, {0, steps}, sums);
            shared_sync();
        }
        shared.slabs.finish(sums, params.walk.output_of(product, task), {0, first_row, first_column});
    }

  private:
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
