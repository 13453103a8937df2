// hipSPARSE's or cuSPARSE's routines as rows of the tables.
#include "ops/sparse/costs.hpp"
#include "ops/sparse/counting.hpp"
#include "ops/sparse/preparation.hpp"
#include "platform/host/vendor_products.hpp"
#include "platform/host/vendor_sparse.hpp"
#include "tile/architecture.hpp"

namespace cw::sparse {
namespace {

// Where both do the same work, ours are preferred: they keep every promise of the API.
constexpr double handicap = 1.5;

platform::VendorMatrix vendor_matrix(const Matrix& a) {
    return {a.compressed, a.columns.is_wide(), a.values.dtype, a.row_count,  a.column_count,
            a.entries,    a.rows.data,         a.columns.data, a.values.data};
}

// Its leading size is too small if neither axis is contiguous.
platform::VendorDense vendor_dense(const Dense& dense) {
    const bool row_major = dense.column_stride == 1 || (dense.columns == 1 && dense.row_stride > 1);
    int64_t leading_size = row_major ? dense.row_stride : dense.column_stride;
    if (row_major ? dense.rows == 1 : dense.columns == 1) leading_size = row_major ? dense.columns : dense.rows;
    if (!row_major && dense.rows > 1 && dense.row_stride != 1) leading_size = 0;
    return {dense.data, dense.rows, dense.columns, row_major, leading_size};
}

inline const char* refusal(VendorUse use, const Matrix& a, std::initializer_list<Dense> operands) {
    if (!platform::vendor_sparse_is_dependable && use != VendorUse::forced) return "it runs only when it is forced";
    if (use == VendorUse::excluded) return "the input is not marked as trusted";
    if (a.entries == 0 || !a.ordered) return "it needs some entries, in row order";
    if (a.values.bytes == 2) return "it takes f32, f64, c64 and c128 only";
    if (a.rows.is_wide() != a.columns.is_wide()) return "it needs one type for both index arrays";
    if (a.values.stride != 1 || a.rows.stride != 1 || a.columns.stride != 1) return "it needs contiguous arrays";
    if (std::max({a.entries, a.row_count, a.column_count}) > INT32_MAX) return "it takes sizes below 2^31 only";
    if (a.entries > a.row_count * a.column_count) return "it takes no more entries than the matrix has places";
    for (const Dense& dense : operands) {
        const platform::VendorDense view = vendor_dense(dense);
        if (dense.dtype != a.values.dtype) return "it needs one type for all values";
        if (dense.batches != 1) return "it takes no batches";
        if (view.leading_size < (view.row_major ? view.columns : view.rows)) return "it needs a contiguous axis";
        if (view.leading_size > INT32_MAX / std::max<int64_t>(view.row_major ? view.rows : view.columns, 1)) {
            return "it takes dense operands below 2^31 elements only";
        }
    }
    return platform::vendor_sparse_loads() ? nullptr : "the vendor's library is not installed";
}

template <bool Vectors>
struct VendorProductRow {
    using Arch = AnyWave<platform::vendor_sparse_targets>;

    static Offer assess(const Device& device, const Product& product) {
        const Matrix& a = product.a;
        const Dense& b = product.b;
        const Dense& c = product.c;
        if (const char* reason = refusal(product.vendor_use, a, {b, c})) return Offer::refuse(reason);
        if (product.compute_type != a.values.dtype) return Offer::refuse("it needs one type for all values");
        if (product.plan_device >= 0 || product.order.present()) return Offer::refuse("it takes no plan and no order");
        if (Vectors && (b.row_stride > 1 || c.row_stride > 1)) return Offer::refuse("it needs contiguous vectors");
        if (!Vectors && vendor_dense(b).row_major != vendor_dense(c).row_major) {
            return Offer::refuse("it needs b and c in the same order");
        }
        const double time = product.transposed ? time_with_atomics(device, product)
                                               : 4 * launch_cost + 2 * time_by_columns(device, product);
        return Offer::accept(handicap * time, platform::vendor_buffer_bytes(vendor_matrix(a), c.columns));
    }

    static void launch(const Queue& queue, const Product& product, void* workspace) {
        platform::require_vendor_sparse(queue);
        count_bad_data(queue, product.a);
        // Some of the vendor's algorithms multiply c by beta even at 0.
        if (product.beta == Complex<double>{}) scale(queue, product.c, {});
        with_scalar_type(product.compute_type, [&]<class Scalar>(Scalar) {
            const auto alpha = scalar_cast<Scalar>(product.alpha);
            const auto beta = scalar_cast<Scalar>(product.beta);
            (Vectors ? platform::vendor_spmv
                     : platform::vendor_spmm)(queue,
                                              {vendor_matrix(product.a), product.transposed, vendor_dense(product.b),
                                               vendor_dense(product.c), &alpha, &beta},
                                              workspace);
        });
    }
};

struct VendorToDenseRow {
    using Arch = AnyWave<platform::vendor_sparse_targets>;

    static Offer assess(const Device& device, const ToDense& problem) {
        if (const char* reason = refusal(problem.vendor_use, problem.a, {problem.dense})) return Offer::refuse(reason);
        const double bytes = problem.a.bytes() + problem.dense.bytes() + 64.0 * static_cast<double>(problem.a.entries);
        return Offer::accept(handicap * (4 * launch_cost + memory_time(device, bytes)),
                             platform::vendor_buffer_bytes(vendor_matrix(problem.a), 0));
    }

    static void launch(const Queue& queue, const ToDense& problem, void* workspace) {
        platform::require_vendor_sparse(queue);
        count_bad_data(queue, problem.a);
        platform::vendor_to_dense(queue, vendor_matrix(problem.a), vendor_dense(problem.dense), workspace);
    }
};

} // namespace

void add_vendor_spmv(Table<Product>& table) { table.add<VendorProductRow<true>>(platform::vendor_sparse_name); }
void add_vendor_spmm(Table<Product>& table) { table.add<VendorProductRow<false>>(platform::vendor_sparse_name); }
void add_vendor_to_dense(Table<ToDense>& table) { table.add<VendorToDenseRow>(platform::vendor_sparse_name); }

} // namespace cw::sparse
