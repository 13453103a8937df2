// States an XLA custom call as calls of the C API. The workspace query and the handler both go through here.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "crosswave/crosswave.hpp"

namespace crosswave::jax {

// A call's attributes. Options in crosswave/jax/_ffi.py has the same layout.
struct Options {
    int64_t format;
    int64_t sorted;
    int64_t row_count;
    int64_t column_count;
    int64_t transpose;
    int64_t compute_type;
    int64_t allow_atomics;
};

// The operands, then the results. Each starts with a batch axis, whose size is 1 on an operand that serves every batch.
using Arrays = std::span<const cw_tensor>;

inline cw_tensor without_axis(cw_tensor view, int axis) {
    --view.rank;
    for (; axis < view.rank; ++axis) {
        view.sizes[axis] = view.sizes[axis + 1];
        view.strides[axis] = view.strides[axis + 1];
    }
    return view;
}

inline cw_tensor item(cw_tensor view, int64_t batch) {
    if (view.data != nullptr && view.sizes[0] != 1) {
        view.data = static_cast<char*>(view.data) + batch * view.strides[0] * cw_dtype_size(view.dtype);
    }
    return without_axis(view, 0);
}

inline cw_sparse_matrix matrix(const Options& options, Arrays arrays) {
    return {.format = static_cast<cw_sparse_format>(options.format),
            .sorted = static_cast<int32_t>(options.sorted),
            .row_count = options.row_count,
            .column_count = options.column_count,
            .values = arrays[0],
            .rows = arrays[1],
            .columns = arrays[2]};
}

inline cw_sparse_matrix item(cw_sparse_matrix matrices, int64_t batch) {
    for (cw_tensor* array : {&matrices.values, &matrices.rows, &matrices.columns}) *array = item(*array, batch);
    return matrices;
}

template <class Args>
Args product_args(const Options& options, const cw_sparse_matrix& a) {
    auto args = make_args<Args>();
    args.a = a;
    args.compute_type = static_cast<cw_dtype>(options.compute_type);
    args.transpose = static_cast<int32_t>(options.transpose);
    args.allow_atomics = static_cast<int32_t>(options.allow_atomics);
    return args;
}

template <class Visit>
void visit_product(Arrays arrays, const Options& options, const Visit& visit) {
    const cw_tensor& b = arrays[3];
    const cw_tensor& c = arrays[4];
    if (c.sizes[0] == 1 && c.sizes[2] == 1) {
        auto args = product_args<cw_spmv_args>(options, item(matrix(options, arrays), 0));
        args.x = without_axis(item(b, 0), 1);
        args.y = without_axis(item(c, 0), 1);
        return visit(args);
    }
    auto args = product_args<cw_spmm_args>(options, matrix(options, arrays));
    args.b = b;
    args.c = c;
    visit(args);
}

template <class Visit>
void visit_to_dense(Arrays arrays, const Options& options, const Visit& visit) {
    auto args = make_args<cw_sparse_to_dense_args>();
    for (int64_t batch = 0; batch < arrays[3].sizes[0]; ++batch) {
        args.a = item(matrix(options, arrays), batch);
        args.dense = item(arrays[3], batch);
        visit(args);
    }
}

template <class Visit>
void visit_from_dense(Arrays arrays, const Options& options, const Visit& visit) {
    auto args = make_args<cw_sparse_from_dense_args>();
    for (int64_t batch = 0; batch < arrays[0].sizes[0]; ++batch) {
        args.dense = item(arrays[0], batch);
        args.b = item(matrix(options, arrays.subspan(1)), batch);
        visit(args);
    }
}

template <class Visit>
void visit_tridiagonal(Arrays arrays, const Options& options, const Visit& visit) {
    auto args = make_args<cw_tridiagonal_args>();
    args.dl = arrays[0];
    args.d = arrays[1];
    args.du = arrays[2];
    args.b = arrays[3];
    args.x = arrays[4];
    args.transpose = static_cast<int32_t>(options.transpose);
    // As columns, a batch of vectors shares one factorisation.
    if (args.dl.sizes[0] == 1 && args.d.sizes[0] == 1 && args.du.sizes[0] == 1 && args.x.sizes[2] == 1) {
        args.b = transposed(without_axis(args.b, 2));
        args.x = transposed(without_axis(args.x, 2));
    }
    visit(args);
}

// Gives `visit` the argument struct of each call, in order.
template <class Visit>
void visit_calls(std::string_view operation, Arrays arrays, const Options& options, const Visit& visit) {
    if (operation == "product" && arrays.size() == 5) return visit_product(arrays, options, visit);
    if (operation == "to_dense" && arrays.size() == 4) return visit_to_dense(arrays, options, visit);
    if (operation == "from_dense" && arrays.size() == 4) return visit_from_dense(arrays, options, visit);
    if (operation == "tridiagonal" && arrays.size() == 5) return visit_tridiagonal(arrays, options, visit);
    throw Error(CW_INVALID_ARGUMENT, "there is no operation \"" + std::string(operation) + "\" on " +
                                         std::to_string(arrays.size()) + " arrays");
}

} // namespace crosswave::jax
