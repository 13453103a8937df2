// Finds and counts what is wrong with a matrix. Each kernel counts what it reads. A hot one only notes that it has
// skipped something, and then reads its entries again here.
#pragma once

#include "ops/sparse/access.hpp"

namespace cw::sparse {

// A matrix that serves several batches or columns of c is counted at the first.
CW_DEVICE bool is_first_reading(const Matrix& a, int64_t batch, int64_t column) {
    return column == 0 && batch < a.batches;
}

CW_DEVICE bool holds_zero(const Matrix& a, int64_t batch, int64_t entry) {
    bool zero = false;
    with_bits_type(a.values.bytes, [&]<class Bits>(Bits) CW_INLINE_LAMBDA {
        zero = is_zero(view_of<Bits>(a.values, batch)[entry], a.values.dtype);
    });
    return zero;
}

// For any entry of COO. Padding holds zero: anything else at (m, k) may be the corner of a matrix indexed from 1.
CW_DEVICE bool has_bad_coordinates(const Matrix& a, int64_t batch, int64_t entry) {
    const int64_t row = a.rows.at(entry, batch);
    const int64_t column = a.columns.at(entry, batch);
    if (in_range(row, a.row_count) && in_range(column, a.column_count)) return false;
    const bool in_a_corner = (row == 0 && column == 0) || (row == a.row_count && column == a.column_count);
    return !in_a_corner || !holds_zero(a, batch, entry);
}

CW_DEVICE bool descends_at(const Indices& indices, int64_t batch, int64_t entry) {
    return entry > 0 && indices.at(entry, batch) < indices.at(entry - 1, batch);
}

// For an entry before the padding of a matrix in row order.
CW_DEVICE bool is_bad_in_order(const Matrix& a, int64_t batch, int64_t entry) {
    const bool bad_column = !in_range(a.columns.at(entry, batch), a.column_count);
    if (a.compressed) return bad_column && entry >= a.rows.at(0, batch);
    return bad_column || !in_range(a.rows.at(entry, batch), a.row_count) || descends_at(a.rows, batch, entry);
}

// Those among the entries `first`, `first + step` and so on.
CW_DEVICE void count_bad_in_order(const Matrix& a, int64_t batch, int64_t first, int64_t end, int step) {
    if (a.bad_count == nullptr) return;
    int bad = 0;
    CW_NO_UNROLL
    for (int64_t entry = first; entry < end; entry += step) bad += int{is_bad_in_order(a, batch, entry)};
    add_to_counter(a.bad_count, bad);
}

// For a kernel with a thread for each entry of one matrix.
CW_DEVICE void count_if_bad_in_order(const Matrix& a, int64_t entry) {
    if (a.bad_count != nullptr && entry < end_of(a)) add_to_counter(a.bad_count, int{is_bad_in_order(a, 0, entry)});
}

template <class Offset>
CW_DEVICE bool are_bad_offsets(Offset begin, Offset end, Offset entries) {
    return begin < 0 || begin > end || end > entries;
}

CW_DEVICE bool has_bad_offsets(const Matrix& a, int64_t batch, int64_t row) {
    return are_bad_offsets(a.rows.at(row, batch), a.rows.at(row + 1, batch), a.entries);
}

} // namespace cw::sparse
