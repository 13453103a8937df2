#pragma once

#include "ops/sparse/problem.hpp"

// op(A) as CSR, with the length of its longest row. The three arrays lie in one allocation.
struct cw_sparse_plan_state {
    int device_index;
    void* memory;
    cw::sparse::Matrix matrix;
};
