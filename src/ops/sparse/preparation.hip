#include "ops/sparse/preparation.hpp"

#include "ops/sparse/algorithms.hpp"
#include "ops/sparse/costs.hpp"
#include "ops/sparse/order/order.hpp"
#include "ops/sparse/preparation_kernels.hpp"
#include "platform/host/runtime.hpp"

namespace cw::sparse {
namespace {

void make_coordinates(Matrix& matrix, const Indices& rows) {
    matrix.compressed = false;
    matrix.rows = rows;
}

void transpose(Matrix& matrix) {
    std::swap(matrix.rows, matrix.columns);
    std::swap(matrix.row_count, matrix.column_count);
    matrix.ordered = false;
    matrix.longest_row = 0;
}

Indices packed_indices(void* data, bool wide, const Matrix& matrix) {
    return {data, wide ? CW_I64 : CW_I32, 1, matrix.batches > 1 ? matrix.entries : 0};
}

} // namespace

Preparation::Preparation(const Matrix& a, bool transposed, Form form, WorkspaceLayout& layout, const Indices& order)
    : a_(a), outline_(a), order_(order), transposed_(transposed) {
    const int64_t count = a.batches * a.entries;
    const int64_t rows = transposed ? a.column_count : a.row_count;
    sorts_ = count > 0 && form != Form::coordinates && (form == Form::sorted_coordinates || transposed || !a.ordered);
    // A stable sort of a transposed matrix that was in row order leaves the new columns in order.
    inherits_column_order_ = form == Form::sorted_coordinates && transposed && a.ordered;
    sorts_columns_ = sorts_ && form == Form::sorted_coordinates && !inherits_column_order_;
    keeps_order_ = !sorts_ && form != Form::coordinates;
    expands_ = a.compressed && (form != Form::rows || transposed);
    wide_ = std::max({count, a.batches * (rows + 1), a.row_count, a.column_count}) > INT32_MAX;

    const Indices written = packed_indices(nullptr, wide_, a);
    if (a.padded) ends_ = layout.add(a.batches * sizeof(int64_t));
    if (order.present()) {
        sorts_ = expands_ = false;
        reordering_ = layout.add(reordering_bytes(a));
        outline_ = reordered(a, transposed, order, nullptr);
        return;
    }
    if (expands_) {
        expanded_rows_ = layout.add(count * written.bytes());
        make_coordinates(outline_, written);
    }
    if (transposed) transpose(outline_);
    if (sorts_) {
        for (size_t& array : sort_arrays_) array = layout.add(count * written.bytes());
        sorted_values_ = layout.add(count * a.values.bytes);
        scratch_ = layout.add(sort_scratch_bytes(count));
        outline_.ordered = true;
        outline_.rows = outline_.columns = written;
        outline_.values.stride = 1;
        outline_.values.batch_stride = written.batch_stride;
    }
    outline_.padded = false;
}

double Preparation::cost(const Device& device) const {
    const auto count = static_cast<double>(a_.batches * a_.entries);
    const double one_sort = 8 * launch_cost + memory_time(device, count * (wide_ ? 200 : 100));
    return (a_.padded ? 2 * launch_cost : 0) + (expands_ ? launch_cost + memory_time(device, 8 * count) : 0) +
           (sorts_ ? one_sort : 0) + (sorts_columns_ ? one_sort : 0) +
           (order_.present() ? 3 * launch_cost + memory_time(device, 2 * a_.bytes()) : 0);
}

Prepared Preparation::run(const Queue& queue, void* workspace) const {
    if (a_.entries == 0) return {outline_, {}};
    Matrix a = a_;
    if (a.padded) {
        auto* const ends = workspace_part<int64_t>(workspace, ends_);
        platform::fill(queue, ends, 0, a.batches * sizeof(int64_t));
        launch<FindEnd>(queue, {a.batches * divide_up(a.entries, FindEnd::span)},
                        {keeps_order_ ? a : a.without_counter(), ends});
        a.ends = ends;
    }
    if (order_.present()) return {reorder(queue, a, transposed_, order_, workspace_part(workspace, reordering_)), {}};
    if (expands_) {
        const Indices rows = packed_indices(workspace_part(workspace, expanded_rows_), wide_, a);
        launch<ExpandOffsets>(queue, {a.batches * divide_up(a.entries, ExpandOffsets::span)}, {a, rows});
        a.bad_count = nullptr;
        make_coordinates(a, rows);
    }
    if (transposed_) transpose(a);
    return sorts_ ? sort(queue, a, workspace) : Prepared{a, {}};
}

Prepared Preparation::sort(const Queue& queue, const Matrix& unsorted, void* workspace) const {
    const int64_t count = unsorted.batches * unsorted.entries;
    const Grid grid = ItemKernel::grid_for(count);
    const auto array = [&](int index) {
        return packed_indices(workspace_part(workspace, sort_arrays_[index]), wide_, unsorted);
    };
    SortArrays arrays{array(0), array(1), array(2), array(3)};
    void* const scratch = workspace_part(workspace, scratch_);
    if (sorts_columns_) {
        launch<MakeKeys>(queue, grid, {unsorted, arrays.keys, arrays.payloads, true, true, false, false});
        sort_by_key(queue, arrays, count, unsorted.column_count, scratch);
    }
    launch<MakeKeys>(
        queue, grid,
        {unsorted, arrays.keys, arrays.payloads, false, !sorts_columns_, transposed_, inherits_column_order_});
    sort_by_key(queue, arrays, count, unsorted.batches * (unsorted.row_count + 1) - 1, scratch);

    Matrix sorted = outline_.without_counter();
    sorted.rows = arrays.keys;
    sorted.columns = arrays.spare_keys;
    sorted.values.data = workspace_part(workspace, sorted_values_);
    launch<GatherEntries>(queue, grid, {unsorted, sorted, arrays.payloads});
    return {sorted, arrays.payloads};
}

void write_offsets(const Queue& queue, const Matrix& a, const int64_t* first, const Indices& offsets) {
    const int64_t items = std::max(a.row_count + 1, a.bad_count != nullptr ? a.entries : 0);
    launch<WriteOffsets>(queue, ItemKernel::grid_for(items), {a, first, offsets});
}

void scale(const Queue& queue, const Dense& dense, Complex<double> factor) {
    if (factor == Complex<double>{1, 0}) return;
    Dense view = dense;
    if (view.rows > 1 && (view.columns == 1 || view.row_stride < view.column_stride)) {
        std::swap(view.rows, view.columns);
        std::swap(view.row_stride, view.column_stride);
    }
    const int64_t count = view.batches * view.rows * view.columns;
    const bool packed =
        view.batches == 1 && view.column_stride == 1 && (view.rows == 1 || view.row_stride == view.columns);
    if (packed && factor == Complex<double>{})
        return platform::fill(queue, view.data, 0, count * cw_dtype_size(view.dtype));
    with_value_type(view.dtype, [&]<class T>(T) {
        launch<ScaleDense<T>>(queue, ItemKernel::grid_for(divide_up(count, ScaleDense<T>::per_thread)),
                              {view, scalar_cast<SumOf<T>>(factor)});
    });
}

} // namespace cw::sparse
