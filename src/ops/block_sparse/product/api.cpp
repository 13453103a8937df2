// cw_bsr_mm and cw_scatter_mm: both check their arguments and state the same kind of problem.
#include "dispatch/operation.hpp"
#include "ops/block_sparse/arguments.hpp"
#include "ops/block_sparse/product/problem.hpp"

namespace cw::block_sparse {
namespace {

// The checked C, absent at beta = 0.
Argument addend_of(const cw_tensor& c, float beta, const Argument& d, const Checks& checks) {
    static constexpr cw_tensor absent{};
    if (beta != 0 && c.dtype == CW_NONE) {
        fail(CW_INVALID_ARGUMENT, "c is absent but beta is %g: c is required unless beta is 0", beta);
    }
    const Argument addend = checks.optional_input("c", beta != 0 ? c : absent).types(floating_types).broadcasts_to(d);
    d.apart_from_or_exactly(addend);
    return addend;
}

// Batches that share A and follow each other in memory are one wide product, which wastes less of each tile.
void fold_batches_into_columns(Problem& problem) {
    const Batches whole = problem.batches;
    const auto& [size, strides] = whole.axes[0];
    const auto continues = [&](int64_t batch_stride, const Stack& stack) {
        return problem.n == 1 || batch_stride == problem.n * stack.column_stride;
    };
    if (size == 1 || (strides.a | strides.offsets | strides.indices) != 0 || !continues(strides.b, problem.b) ||
        !continues(strides.c, problem.c) || !continues(strides.d, problem.d)) {
        return;
    }
    if (problem.n == 1) {
        problem.b.column_stride = strides.b;
        problem.c.column_stride = strides.c;
        problem.d.column_stride = strides.d;
    }
    problem.n *= size;
    problem.batches = {};
    for (int axis = 1; axis < whole.rank; ++axis) problem.batches.append(whole.axes[axis]);
}

// A line whose length is given as 0 may end anywhere.
Chunks chunks_of(const Stack& stack, const Batches& batches, int64_t Shifts::* shift, int64_t rows, int64_t columns) {
    const int elements = chunk_bytes / float_bytes(stack.first.dtype);
    if (!is_aligned(stack.first.data, chunk_bytes) || !batches.keep_aligned(shift, elements) ||
        stack.block_stride % elements != 0) {
        return Chunks::none;
    }
    if (stack.column_stride == 1 && (stack.row_stride | columns) % elements == 0) return Chunks::along_rows;
    if (stack.row_stride == 1 && (stack.column_stride | rows) % elements == 0) return Chunks::along_columns;
    return Chunks::none;
}

Problem simplified(Problem problem) {
    check_activation(problem.activation);
    if (problem.empty()) return problem;
    if (problem.alpha == 0) problem.pattern.terms = 0;
    fold_batches_into_columns(problem);
    problem.a_chunks = chunks_of(problem.a, problem.batches, &Shifts::a, problem.height, problem.depth);
    problem.b_chunks = chunks_of(problem.b, problem.batches, &Shifts::b, problem.depth, problem.n);
    problem.c_chunks = chunks_of(problem.c, problem.batches, &Shifts::c, 0, 0);
    problem.d_chunks = chunks_of(problem.d, problem.batches, &Shifts::d, 0, 0);
    return problem;
}

Problem describe_bsr(const cw_bsr_mm_args& args, const Checks& checks) {
    const MatrixArgument a = input_matrix(args.a, checks);
    const Argument b = checks.input("b", args.b).type_of(a.values).rank(2, CW_MAX_RANK);
    b.axis_size(-2, args.a.column_count, "a's column_count (k)");
    const Argument d = checks.output("d", args.d).types(floating_types).rank(2, CW_MAX_RANK);
    d.axis_size(-2, args.a.row_count, "a's row_count (m)").axis_size(-1, b.size(-1), "b's columns (n)");
    const Argument c = addend_of(args.c, args.beta, d, checks);
    const Argument counter = checks.counter(args.bad_count);
    return simplified({.pattern = a.pattern,
                       .a = stack_of(a.values),
                       .b = panels_of(b, a.width),
                       .c = panels_of(c, a.height),
                       .d = panels_of(d, a.height),
                       .height = a.height,
                       .depth = a.width,
                       .n = d.size(-1),
                       .alpha = args.alpha,
                       .beta = args.beta,
                       .activation = args.activation,
                       .batches = batches_of({{d, 2, &Shifts::d},
                                              {c, 2, &Shifts::c},
                                              {b, 2, &Shifts::b},
                                              {a.values, 3, &Shifts::a},
                                              {a.rows, 1, &Shifts::offsets},
                                              {a.columns, 1, &Shifts::indices}}),
                       .longest_row = args.a.longest_row,
                       .full_row = a.pattern.b_blocks,
                       .bad_count = counter_in(counter)});
}

Problem describe_scatter(const cw_scatter_mm_args& args, const Checks& checks) {
    const Argument a = checks.input("a", args.a).types(floating_types).rank(3, CW_MAX_RANK);
    const Argument b =
        checks.input("b", args.b).type_of(a).rank(3, CW_MAX_RANK).axis_size(-2, a.size(-1), "a's columns (k)");
    const Argument d = checks.output("d", args.d).types(floating_types).rank(3, CW_MAX_RANK);
    d.axis_size(-2, a.size(-2), "a's rows (m)").axis_size(-1, b.size(-1), "b's columns (n)");
    const Argument offsets = checks.input("offsets", args.offsets).types(index_types).rank(1, CW_MAX_RANK);
    offsets.axis_size(-1, d.size(-3) + 1, "one more than d's blocks");
    const Argument pairs = checks.input("pairs", args.pairs).types(index_types).rank(2, CW_MAX_RANK);
    pairs.axis_size(-1, 2, "a block of a and one of b");
    const Argument c = addend_of(args.c, args.beta, d, checks);
    const Argument counter = checks.counter(args.bad_count);
    check_range("longest_sum", args.longest_sum, 0, INT64_MAX);

    const Indices firsts = indices_of(pairs, -2);
    return simplified({.pattern = {d.size(-3), pairs.size(-2), a.size(-3), b.size(-3), indices_of(offsets), firsts,
                                   firsts + pairs.stride(-1)},
                       .a = stack_of(a),
                       .b = stack_of(b),
                       .c = stack_of(c),
                       .d = stack_of(d),
                       .height = a.size(-2),
                       .depth = a.size(-1),
                       .n = d.size(-1),
                       .alpha = args.alpha,
                       .beta = args.beta,
                       .activation = args.activation,
                       .batches = batches_of({{d, 3, &Shifts::d},
                                              {c, 3, &Shifts::c},
                                              {b, 3, &Shifts::b},
                                              {a, 3, &Shifts::a},
                                              {offsets, 1, &Shifts::offsets},
                                              {pairs, 2, &Shifts::indices}}),
                       .longest_row = args.longest_sum,
                       .full_row = pairs.size(-2),
                       .bad_count = counter_in(counter)});
}

void fill_table(Table<Problem>& table) {
    if constexpr (built_for<Hopper>) add_wgmma_instances(table);
    add_mma_instances(table);
    add_mfma_instances(table);
    add_wmma_instances(table);
    add_fma_instances(table);
    add_general_instance(table);
}

} // namespace

BlockEpilogue Problem::epilogue() const {
    const bool transposed = d_chunks == Chunks::along_columns && height % Run::length == 0;
    const auto matrix = [&](const Stack& stack, Chunks chunks) {
        return OutputMatrix{stack.first, stack.block_stride, transposed ? stack.column_stride : stack.row_stride,
                            transposed ? stack.row_stride : stack.column_stride,
                            chunks == (transposed ? Chunks::along_columns : Chunks::along_rows)};
    };
    const Epilogue oriented{
        matrix(d, d_chunks), matrix(c, c_chunks), {}, transposed ? n : height, transposed ? height : n, alpha, beta,
        activation};
    return {{oriented, transposed}, d.blocks, batches.axes[0].strides.d};
}

std::string Problem::summary() const {
    const bool aligned = a_chunks != Chunks::none && b_chunks != Chunks::none && d_chunks != Chunks::none;
    return formatted("%s out=%s batch=%" PRId64 " patterns=%" PRId64 " m=%" PRId64 " n=%" PRId64 " k=%" PRId64
                     " block=%" PRId64 "x%" PRId64 " blocks=%" PRId64 " longest_row=%" PRId64 " addend=%d aligned=%d",
                     cw_dtype_name(dtype()), cw_dtype_name(d.first.dtype), batches.count, batches.of_patterns().count,
                     pattern.rows * height, n, b.blocks * depth, height, depth, pattern.terms, longest_row,
                     beta != 0 ? 1 : 0, aligned ? 1 : 0);
}

} // namespace cw::block_sparse

CW_DEFINE_OPERATION(bsr_mm, beta, cw::block_sparse::describe_bsr, cw::block_sparse::fill_table)
CW_DEFINE_OPERATION(scatter_mm, beta, cw::block_sparse::describe_scatter, cw::block_sparse::fill_table)
