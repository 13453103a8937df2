// Loads and stores of one thread's run of consecutive rows.
#pragma once

#include "ops/tridiagonal/elimination.hpp"
#include "ops/tridiagonal/problem.hpp"
#include "tile/arithmetic.hpp"

namespace cw::tridiagonal {

// Elements `begin` to `end` of the run, and `padding` elsewhere.
template <int Rows, class T>
CW_DEVICE Vector<T, Rows> load_elements(const T* first, int64_t stride, int begin, int end, T padding = {}) {
    Vector<T, Rows> values;
    CW_UNROLL
    for (int row = 0; row < Rows; ++row, first += stride) {
        values[row] = padding;
        if (row >= begin && row < end) values[row] = load<T>(first);
    }
    return values;
}

// Rows past the end are those of the identity.
template <class T, int Rows>
CW_DEVICE Band<T, Rows> load_band(const Matrix& matrix, int64_t system, int64_t first_row) {
    using Values = Vector<T, Rows>;
    const T* const lower = matrix.lower.at<T>(system, first_row);
    const T* const diagonal = matrix.diagonal.at<T>(system, first_row);
    const T* const upper = matrix.upper.at<T>(system, first_row);
    const int left = within_tile(matrix.rows - first_row, Rows + 1);
    if (left >= Rows && matrix.lower.in_chunks && matrix.diagonal.in_chunks && matrix.upper.in_chunks) {
        Band<T, Rows> band{load_constant<Values>(lower), load_constant<Values>(diagonal), load_constant<Values>(upper)};
        if (first_row == 0) band.lower[0] = T{};
        if (left == Rows) band.upper[Rows - 1] = T{};
        return band;
    }
    return {load_elements<Rows>(lower, matrix.lower.row_stride, first_row == 0 ? 1 : 0, left),
            load_elements<Rows>(diagonal, matrix.diagonal.row_stride, 0, left, scalar_cast<T>(1)),
            load_elements<Rows>(upper, matrix.upper.row_stride, 0, left - 1)};
}

template <int Rows, class T>
CW_DEVICE Vector<T, Rows> load_run(const View& view, const T* first, int count) {
    if (count == Rows && view.in_chunks) return load<Vector<T, Rows>>(first);
    return load_elements<Rows>(first, view.row_stride, 0, count);
}

template <class T, int Rows>
CW_DEVICE void store_run(const View& view, T* first, int count, const Vector<T, Rows>& values) {
    if (count == Rows && view.in_chunks) return store(first, values);
    CW_UNROLL
    for (int row = 0; row < Rows; ++row, first += view.row_stride) {
        if (row < count) store(first, values[row]);
    }
}

} // namespace cw::tridiagonal
