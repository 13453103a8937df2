// The argument checks that the family's operations share.
#pragma once

#include "crosswave/sparse.h"
#include "dispatch/arguments.hpp"
#include "ops/sparse/problem.hpp"

namespace cw::sparse {

constexpr std::array<cw_dtype, 6> value_types = {CW_F16, CW_BF16, CW_F32, CW_F64, CW_C64, CW_C128};

struct MatrixArgument {
    Argument values;
    Argument rows;
    Argument columns;
    Matrix matrix;
};

// The argument `a`. If `batches` is given, each array may have a batch axis of that size or of 1.
MatrixArgument input_matrix(const cw_sparse_matrix& a, const Checks& checks, const int64_t* batches = nullptr);
// The argument `b`.
MatrixArgument output_matrix(const cw_sparse_matrix& b, const Checks& checks);
// The argument `c`, whose values alone are written. The factors have `batches`.
MatrixArgument sampled_matrix(const cw_sparse_matrix& c, const Checks& checks, int64_t batches);

Indices order_of(const Argument& order, const Matrix& a, bool transposed);
Indices array_of(const Argument& argument);
// Fails if indices up to `largest` do not fit in the argument's type. `what` names that number.
void check_index_width(const Argument& indices, int64_t largest, const char* what);
Dense dense_of(const Argument& argument);

struct NamedType {
    const char* name;
    cw_dtype dtype;
};

cw_dtype choose_compute_type(cw_dtype wanted, std::initializer_list<NamedType> operands);

bool flag(const char* name, int32_t value);
VendorUse vendor_use(int32_t trusted, const char* forced_instance);

} // namespace cw::sparse
