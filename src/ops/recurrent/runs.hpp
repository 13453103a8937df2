// Eight neighbours of a row, in any floating type and with any strides.
#pragma once

#include "tile/chained/transfer.hpp"

namespace cw::recurrent {

using chained::run_length;
using Run = Vector<float, run_length>;

// Zeros beyond the matrix.
CW_DEVICE Run read_run(const chained::Matrix& matrix, int row, int column) {
    if (row >= matrix.rows || column >= matrix.columns) return {};
    if (matrix.has_chunks) return matrix.floats_at(row, column).read<run_length>();
    const int count = within_tile(matrix.columns - column, run_length);
    Run run = matrix.floats_at(row, column).gather<run_length>(matrix.column_bytes / float_bytes(matrix.dtype), count);
    CW_UNROLL
    for (int index = 0; index < run_length; ++index) run[index] = index < count ? run[index] : 0;
    return run;
}

CW_DEVICE void write_run(const chained::Matrix& matrix, int row, int column, const Run& run) {
    if (row >= matrix.rows || column >= matrix.columns) return;
    if (matrix.has_chunks) return matrix.floats_at(row, column).write(run);
    matrix.floats_at(row, column)
        .scatter(matrix.column_bytes / float_bytes(matrix.dtype), matrix.columns - column, run);
}

// A norm's gradient has no part along its input. `Lanes` neighbours share a row, which `norm` brings to length 1.
template <int Lanes>
CW_DEVICE void remove_part_along(Run& gradient, const Run& input, float norm) {
    float along = 0;
    CW_UNROLL
    for (int index = 0; index < run_length; ++index) along += input[index] * norm * gradient[index];
    along = lane_sum<Lanes>(along);
    CW_UNROLL
    for (int index = 0; index < run_length; ++index) gradient[index] -= input[index] * norm * along;
}

} // namespace cw::recurrent
