// Conversions move bits: a chunk at a time where both forms allow it, else an element.
#pragma once

#include "ops/block_sparse/conversion/problem.hpp"

namespace cw::block_sparse {

// Calls `visit(unit, problem)` with the widest unit, and the problem with its width and column strides in such units.
template <class Problem, class Visit>
void dispatch_unit(Problem problem, const Visit& visit) {
    const int elements = chunk_bytes / float_bytes(problem.values.first.dtype);
    const auto has_chunks = [&](const Stack& stack, int64_t Shifts::* shift) {
        return stack.column_stride == 1 && is_aligned(stack.first.data, chunk_bytes) &&
               (problem.width | stack.block_stride | stack.row_stride) % elements == 0 &&
               problem.batches.keep_aligned(shift, elements);
    };
    if (has_chunks(problem.values, &Shifts::a) && has_chunks(problem.dense, &Shifts::d)) {
        problem.width /= elements;
        problem.values.column_stride = problem.dense.column_stride = elements;
        return visit(Vector<uint32_t, 4>{}, problem);
    }
    if (problem.values.first.dtype == CW_F32) return visit(Vector<uint32_t, 1>{}, problem);
    visit(Vector<uint16_t, 1>{}, problem);
}

CW_DEVICE void* value_at(const Conversion& problem, const Shifts& batch, int64_t block, int64_t row, int64_t column) {
    return (problem.values.first + (batch.a + problem.values.offset(block, row, column))).data;
}

CW_DEVICE void* dense_at(const Conversion& problem, const Shifts& batch, int64_t block_row, int64_t row,
                         int64_t column) {
    return (problem.dense.first + (batch.d + problem.dense.offset(block_row, row, column))).data;
}

// Of reading or writing both forms once.
inline double bytes_of(const Conversion& problem) {
    const double blocks = static_cast<double>(problem.pattern.rows * problem.pattern.b_blocks + problem.pattern.terms);
    return blocks * static_cast<double>(problem.batches.count) * static_cast<double>(problem.height * problem.width) *
           float_bytes(problem.values.first.dtype);
}

} // namespace cw::block_sparse
