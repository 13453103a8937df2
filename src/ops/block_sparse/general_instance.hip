// The product that takes any block size, type and strides, on plain FMA.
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
        if (product.bad_count != nullptr && own.first_row == 0 && product.batches.opens_pattern(own.batch)) {
            product.pattern.count_bad(product.bad_count, batch, own.block, own.column, product.n);
        }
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
    }
};

} // namespace

void add_general_instance(Table<Product>& table) { table.add<General>("general"); }

} // namespace cw::block_sparse
