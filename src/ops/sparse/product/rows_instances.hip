#include "ops/sparse/product/rows_kernel.hpp"

namespace cw::sparse {

template <int WaveSize, class T>
struct RowsMethod {
    using Arch = Wave<WaveSize>;
    using Kernel = RowsKernel<WaveSize, T>;
    static constexpr Form form = Form::rows;

    static int lane_shift(const Matrix& a) {
        return covering_shift(divide_up(a.entries, a.row_count * Kernel::together), WaveSize);
    }

    static Offer assess(const Device& device, const Product& product, const Matrix& a) {
        if (!a.compressed) return Offer::refuse("it needs CSR that is not transposed");
        if (const char* reason = fixed_types_refusal<T>(product, a)) return Offer::refuse(reason);
        if (product.b.rows > 1 && product.b.row_stride != 1) return Offer::refuse("it needs contiguous dense columns");

        // Without the hint, one row may hold every entry. A wave is as slow as its longest row.
        const int64_t longest = a.longest_row > 0 ? std::min(a.longest_row, a.entries) : a.entries;
        const auto rounds = static_cast<double>(divide_up(longest, Kernel::together << lane_shift(a)));
        const double unevenness =
            std::min(rounds * static_cast<double>(Kernel::together << lane_shift(a)) *
                         static_cast<double>(a.row_count) / std::max(static_cast<double>(a.entries), 1.0),
                     8.0);
        const double time = (0.9 + 0.15 * unevenness) * time_by_columns(device, product);
        return Offer::accept(launch_cost + overlapped(time, rounds * memory_latency));
    }

    static void launch(const Queue& queue, const Product& product, const Matrix& a, void* /*workspace*/) {
        const int64_t row_blocks = divide_up(a.row_count << lane_shift(a), Kernel::threads);
        with_index_type(a, [&]<class Index>(Index) {
            cw::launch<RowsKernel<WaveSize, T, Index>>(queue, {product.c.batches * row_blocks * product.c.columns},
                                                       {Operands<T>::of(product, a), lane_shift(a), row_blocks});
        });
    }
};

template <int WaveSize>
void add_rows_for(Table<Product>& table) {
    table.add<ProductRow<RowsMethod<WaveSize, float>>>("rows_f32");
    table.add<ProductRow<RowsMethod<WaveSize, double>>>("rows_f64");
}

void add_rows_instances(Table<Product>& table) {
    add_rows_for<32>(table);
    add_rows_for<64>(table);
}

} // namespace cw::sparse
