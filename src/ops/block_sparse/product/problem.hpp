#pragma once

#include "dispatch/product/planner.hpp"
#include "ops/block_sparse/product/schedule.hpp"

namespace cw::block_sparse {

// The axis along which a stack can be moved in whole, aligned chunks.
enum class Chunks : uint8_t { none, along_rows, along_columns };

// d[r] = activation(alpha sum(a[p] b[q]) + beta c[r]), with blocks of height x depth and depth x n.
struct Problem {
    using Arguments = ProductArguments<MatrixView, MatrixView, BlockRowSchedule, BlockEpilogue>;

    Pattern pattern;
    Stack a;
    Stack b;
    Stack c;
    Stack d;
    int64_t height;
    int64_t depth;
    int64_t n;
    float alpha;
    float beta;
    cw_activation activation;
    Chunks a_chunks;
    Chunks b_chunks;
    Chunks c_chunks; // of c and d, a line's last chunk may be short
    Chunks d_chunks;
    Batches batches;

    int64_t longest_row; // the caller's hint, or 0
    int64_t full_row;    // the most terms in a row that names no block twice
    int64_t* bad_count;

    [[nodiscard]] cw_dtype dtype() const { return a.first.dtype; }
    [[nodiscard]] bool empty() const { return batches.count == 0 || pattern.rows == 0 || height == 0 || n == 0; }
    [[nodiscard]] std::string summary() const;

    [[nodiscard]] BlockRows rows() const { return {pattern, batches, height, depth, n, bad_count}; }
    [[nodiscard]] BlockEpilogue epilogue() const;
};

const char* plan(Planner<Problem::Arguments>& planner, const Problem& problem);

// One source file each, so that they compile side by side.
void add_wgmma_instances(Table<Problem>& table);
void add_mma_instances(Table<Problem>& table);
void add_mfma_instances(Table<Problem>& table);
void add_wmma_instances(Table<Problem>& table);
void add_fma_instances(Table<Problem>& table);
void add_general_instance(Table<Problem>& table);

} // namespace cw::block_sparse
