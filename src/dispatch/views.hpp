// Arguments as the kernels of chained products see them.
#pragma once

#include "dispatch/arguments.hpp"
#include "tile/chained/matrix.hpp"

namespace cw {

// Each counts from the tensor's end. One that does not, or that the tensor lacks, has size 1.
struct ViewAxes {
    int batch, head, row, column;
};

inline chained::View chained_view(const Argument& tensor, ViewAxes axes) {
    if (!tensor.present()) return {};
    const auto bytes = static_cast<int64_t>(cw_dtype_size(tensor.dtype()));
    const auto size = [&](int axis) { return axis < 0 ? static_cast<int>(tensor.size(axis)) : 1; };
    const auto stride = [&](int axis) { return axis < 0 ? tensor.stride(axis) * bytes : 0; };
    chained::View view{{static_cast<char*>(tensor.data()), stride(axes.row), stride(axes.column), size(axes.row),
                        size(axes.column), tensor.dtype(), false},
                       stride(axes.batch),
                       stride(axes.head)};
    chained::Matrix& first = view.first;
    const int alignment = bytes == 1 ? 8 : 16;
    first.has_chunks = first.column_bytes == bytes && first.columns % 8 == 0 && is_aligned(first.data, alignment) &&
                       (first.row_bytes | view.head_bytes | view.batch_bytes) % alignment == 0 &&
                       first.row_bytes < INT32_MAX / chained::most_tile_lines;
    return view;
}

} // namespace cw
