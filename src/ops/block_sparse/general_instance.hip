// The product that takes any block size, type and strides, on plain FMA; and the count of bad indices.
#include "dispatch/rates.hpp"
#include "ops/block_sparse/item_kernel.hpp"
#include "ops/block_sparse/output.hpp"

namespace cw::block_sparse {
namespace {

// Lanes read neighbouring columns of B, and all read the same elements of A.
template <class T>
struct GeneralKernel : ItemKernel {
    using Params = Product;

    static CW_DEVICE void run(const Product& product, SharedStorage& /*shared*/, int64_t block) {
        const ColumnRun own = ColumnRun::at(product, product.pattern.rows, item_of(block));
        if (own.batch >= product.batches.count) return;
        const Shifts batch = product.batches.at(own.batch);
        const Range range = product.pattern.range(batch, own.block);
        const int rows = within_tile(product.height - own.first_row, Run::length);

        Run::Values sums{};
        for (int64_t index = range.begin; index < range.end; ++index) {
            const Term term = product.pattern.term(batch, index);
            if (!term.valid) continue;
            const T* a =
                static_cast<const T*>(product.a.first.data) + batch.a + product.a.offset(term.a, own.first_row, 0);
            const T* b =
                static_cast<const T*>(product.b.first.data) + batch.b + product.b.offset(term.b, 0, own.column);
            CW_NO_UNROLL
            for (int64_t k = 0; k < product.depth; ++k) {
                const float factor = to_float(b[k * product.b.row_stride]);
                CW_UNROLL
                for (int row = 0; row < Run::length; ++row) {
                    // Rows past the block repeat its last, which needs no branch.
                    sums[row] += to_float(a[product.a.offset(0, smaller(row, rows - 1), k)]) * factor;
                }
            }
        }
        own.finish(BlockOutput::of_result(product, batch, own.block), sums);
    }
};

struct General {
    using Arch = AnyChip;

    static Offer assess(const Device& device, const Product& product) {
        // A load for each FMA holds it to a small part of the chip's rate.
        constexpr double efficiency = 0.04;
        const double flops = 2.0 * Run::length * static_cast<double>(ColumnRun::count(product, 1)) *
                             static_cast<double>(product.pattern.terms) * static_cast<double>(product.depth);
        const double steps = static_cast<double>(product.pattern.terms) / static_cast<double>(product.pattern.rows) *
                             static_cast<double>(product.depth + 1);
        return Offer::accept(launch_cost +
                             overlapped(flops / (efficiency * rates_of(device).f32_flops * device.compute_units),
                                        steps * memory_latency / 2));
    }

    static void launch(const Queue& queue, const Product& product, void* /*workspace*/) {
        const Grid grid = ItemKernel::grid_for(ColumnRun::count(product, product.pattern.rows));
        dispatch_float_type(product.dtype(), [&]<class T>(T) { cw::launch<GeneralKernel<T>>(queue, grid, product); });
        count_bad(queue, product.pattern, product.batches, product.bad_count);
    }
};

struct CountBad : ItemKernel {
    static constexpr int threads_a_row = 32;

    struct Params {
        Pattern pattern;
        Batches patterns;
        int64_t* bad_count;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Pattern& pattern = params.pattern;
        const int64_t line = item_of(block) / threads_a_row;
        if (line >= params.patterns.count * pattern.rows) return;
        const int member = thread_index() % threads_a_row;
        const int64_t row = line % pattern.rows;
        const Shifts batch = params.patterns.at(line / pattern.rows);
        const Range range = pattern.range(batch, row);
        const Indices offsets = pattern.offsets + batch.offsets;

        int64_t bad = member == 0 && (offsets.at(row) != range.begin || offsets.at(row + 1) != range.end) ? 1 : 0;
        for (int64_t index = range.begin + member; index < range.end; index += threads_a_row) {
            bad += pattern.term(batch, index).valid ? 0 : 1;
        }
        if (bad != 0) atomic_add(params.bad_count, bad);
    }
};

} // namespace

void count_bad(const Queue& queue, const Pattern& pattern, const Batches& batches, int64_t* bad_count) {
    if (bad_count == nullptr || pattern.terms == 0) return;
    const Batches patterns = batches.of_patterns();
    launch<CountBad>(queue, ItemKernel::grid_for(patterns.count * pattern.rows * CountBad::threads_a_row),
                     {pattern, patterns, bad_count});
}

void add_general_instance(Table<Product>& table) { table.add<General>("general"); }

} // namespace cw::block_sparse
