#pragma once

#include "crosswave/sparse.h"
#include "ops/sparse/problem.hpp"

// op(A) as CSR, with the length of its longest row. The three arrays lie in one allocation.
struct cw_sparse_plan_state {
    int device_index;
    void* memory;
    cw::sparse::Matrix matrix;
    int64_t bad_count;       // in A
    cw_sparse_matrix source; // only to compare: its arrays may be gone
    bool transposed;
};

namespace cw::sparse {

// Fails if a product's `a` or `transpose` asks for another matrix than the plan holds.
void check_against_plan(const cw_sparse_plan_state& plan, const cw_sparse_matrix& a, bool transposed);

} // namespace cw::sparse
