// A sort that is kept. The caller's array holds a fingerprint of the indices that were sorted, op(A)'s offsets and
// columns as CSR, and where in A each of its entries was.
#pragma once

#include "ops/sparse/problem.hpp"

namespace cw::sparse {

struct OrderParts {
    static constexpr int fingerprint_parts = 2;
    Indices fingerprint, offsets, columns, positions;

    static int64_t rows_of(const Matrix& a, bool transposed) { return transposed ? a.column_count : a.row_count; }
    static int64_t size(const Matrix& a, bool transposed) {
        return fingerprint_parts + rows_of(a, transposed) + 1 + 2 * a.entries;
    }
    static OrderParts of(const Matrix& a, bool transposed, const Indices& order) {
        const int64_t columns = fingerprint_parts + rows_of(a, transposed) + 1;
        const auto from = [&](int64_t first) { return order.data != nullptr ? order + first * order.stride : order; };
        return {order, from(fingerprint_parts), from(columns), from(columns + a.entries)};
    }
};

size_t reordering_bytes(const Matrix& a);
// op(A) as CSR, with its values in the workspace. The first only describes it; the second also counts A's bad data.
Matrix reordered(const Matrix& a, bool transposed, const Indices& order, void* workspace);
Matrix reorder(const Queue& queue, const Matrix& a, bool transposed, const Indices& order, void* workspace);

} // namespace cw::sparse
