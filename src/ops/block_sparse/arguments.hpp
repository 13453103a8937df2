// Checks and views that the family's entry points share.
#pragma once

#include "crosswave/block_sparse.h"
#include "dispatch/arguments.hpp"
#include "ops/block_sparse/views.hpp"

namespace cw::block_sparse {

// An array whose last `inner` axes are not batch axes.
struct Batched {
    Argument array;
    int inner;
    int64_t Shifts::* shift;
};

// The batch axes are those of the first array. Those of the others must broadcast to them, or if `exactly` equal them.
Batches batches_of(std::initializer_list<Batched> arrays, bool exactly = false);

struct MatrixArgument {
    Argument values;
    Argument rows;
    Argument columns;
    int64_t height;
    int64_t width;
    Pattern pattern;

    // `dense` must have the matrix's sizes.
    void check_dense_form(const Argument& dense) const;
};

MatrixArgument input_matrix(const cw_bsr_matrix& a, const Checks& checks);
MatrixArgument output_matrix(const cw_bsr_matrix& b, const Checks& checks);

// Of the last three axes.
Stack stack_of(const Argument& array);
// A matrix cut into panels of `height` rows.
Stack panels_of(const Argument& matrix, int64_t height);

} // namespace cw::block_sparse
