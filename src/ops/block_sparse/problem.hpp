#pragma once

#include "dispatch/table.hpp"
#include "ops/block_sparse/views.hpp"

namespace cw::block_sparse {

// The axis along which a stack can be moved in whole, aligned chunks.
enum class Chunks : uint8_t { none, along_rows, along_columns };

// d[r] = alpha sum(a[p] b[q]) + beta c[r], with blocks of height x depth and depth x n.
struct Product {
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
};

// A BSR matrix and its dense form, a stack of block rows. Their batches move by the shifts `a` and `d`.
struct Conversion {
    Pattern pattern;
    Stack values;
    Stack dense;
    int64_t height;
    int64_t width;
    Batches batches;

    [[nodiscard]] std::string summary() const;
};

struct FromDense : Conversion {
    int64_t* count; // moves by the shift `c`
    int64_t* bad_count;

    [[nodiscard]] bool empty() const { return batches.count == 0; }
};

struct ToDense : Conversion {
    int64_t* bad_count;

    [[nodiscard]] bool empty() const { return batches.count == 0 || pattern.rows == 0 || pattern.b_blocks == 0; }
};

// One source file each, so that they compile side by side.
void add_general_instance(Table<Product>& table);
void add_from_dense_instance(Table<FromDense>& table);
void add_to_dense_instance(Table<ToDense>& table);

} // namespace cw::block_sparse
