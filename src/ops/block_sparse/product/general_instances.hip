// The product that takes any block size, type and strides, on plain FMA.
#include "dispatch/rates.hpp"
#include "ops/block_sparse/item_kernel.hpp"
#include "ops/block_sparse/product/problem.hpp"

namespace cw::block_sparse {
namespace {

// Lanes read neighbouring columns of B, and all read the same elements of A.
template <class T>
struct GeneralKernel : ItemKernel {
    struct Params : BlockRows {
        Stack a;
        Stack b;
        BlockEpilogue epilogue;
    };

    static CW_DEVICE void run(const Params& problem, SharedStorage& /*shared*/, int64_t block) {
        const ColumnRun own = ColumnRun::at(problem, problem.pattern.rows, item_of(block));
        if (own.batch >= problem.batches.count) return;
        const Shifts batch = problem.batches.at(own.batch);
        const Range range = problem.pattern.range(batch, own.block);
        if (problem.bad_count != nullptr && own.first_row == 0 && problem.batches.opens_pattern(own.batch)) {
            problem.pattern.count_bad(problem.bad_count, batch, own.block, own.column, problem.n);
        }
        const int rows = within_tile(problem.height - own.first_row, Run::length);

        Run::Values sums{};
        for (int64_t index = range.begin; index < range.end; ++index) {
            const Term term = problem.pattern.term(batch, index);
            if (!term.valid) continue;
            const T* a =
                static_cast<const T*>(problem.a.first.data) + batch.a + problem.a.offset(term.a, own.first_row, 0);
            const T* b =
                static_cast<const T*>(problem.b.first.data) + batch.b + problem.b.offset(term.b, 0, own.column);
            CW_NO_UNROLL
            for (int64_t k = 0; k < problem.depth; ++k) {
                const float factor = to_float(b[k * problem.b.row_stride]);
                CW_UNROLL
                for (int row = 0; row < Run::length; ++row) {
                    // Rows past the block repeat its last, which needs no branch.
                    sums[row] += to_float(a[problem.a.offset(0, smaller(row, rows - 1), k)]) * factor;
                }
            }
        }
        own.finish(problem.epilogue.of_block(batch, own.block), sums);
    }
};

struct General {
    using Arch = AnyChip;

    static Offer assess(const Device& device, const Problem& problem) {
        // A load for each FMA holds it to a small part of the chip's rate.
        constexpr double efficiency = 0.04;
        const double flops = 2.0 * Run::length * static_cast<double>(ColumnRun::count(problem.rows(), 1)) *
                             static_cast<double>(problem.pattern.terms) * static_cast<double>(problem.depth);
        const double steps = static_cast<double>(problem.pattern.terms) / static_cast<double>(problem.pattern.rows) *
                             static_cast<double>(problem.depth + 1);
        return Offer::accept(launch_cost +
                             overlapped(flops / (efficiency * rates_of(device).f32_flops * device.compute_units),
                                        steps * memory_latency / 2));
    }

    static void launch(const Queue& queue, const Problem& problem, void* /*workspace*/) {
        const Grid grid = ItemKernel::grid_for(ColumnRun::count(problem.rows(), problem.pattern.rows));
        dispatch_float_type(problem.dtype(), [&]<class T>(T) {
            cw::launch<GeneralKernel<T>>(queue, grid, {problem.rows(), problem.a, problem.b, problem.epilogue()});
        });
    }
};

} // namespace

void add_general_instance(Table<Problem>& table) { table.add<General>("general"); }

} // namespace cw::block_sparse
