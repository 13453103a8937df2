#pragma once

#include "dispatch/table.hpp"
#include "ops/block_sparse/views.hpp"

namespace cw::block_sparse {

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
void add_from_dense_instance(Table<FromDense>& table);
void add_to_dense_instance(Table<ToDense>& table);

} // namespace cw::block_sparse
