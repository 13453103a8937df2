#pragma once

#include "dispatch/product/planner.hpp"

namespace cw::gemm {

// D is row-major if it is contiguous either way: a column-major product is restated as its transpose.
struct Problem {
    using Arguments = ProductArguments<MatrixView, MatrixView>;

    int64_t batches;
    MatrixView a; // outer is m
    MatrixView b; // outer is n
    Epilogue epilogue;

    [[nodiscard]] bool empty() const { return batches == 0 || a.outer == 0 || b.outer == 0; }
    [[nodiscard]] std::string summary() const;
};

const char* plan(Planner<Problem::Arguments>& planner, const Problem& problem);

// One source file each, so that they compile side by side.
void add_wgmma_instances(Table<Problem>& table);
void add_mma_instances(Table<Problem>& table);
void add_mfma_instances(Table<Problem>& table);
void add_wmma_instances(Table<Problem>& table);
void add_stream_instances(Table<Problem>& table);
void add_fma_instances(Table<Problem>& table);

} // namespace cw::gemm
