// cw_gemm: checks the arguments and states the problem in its simplest form.
#include "crosswave/gemm.h"

#include "dispatch/operation.hpp"
#include "ops/gemm/problem.hpp"

namespace cw::gemm {
namespace {

// These keep the tiles and steps of one matrix within a schedule's 32-bit counts.
constexpr int64_t most_along_an_axis = int64_t{1} << 34;
constexpr int64_t most_in_a_matrix = int64_t{1} << 39;

OutputMatrix output_matrix(const Argument& argument, bool transposed) {
    return OutputMatrix::make({argument.data(), argument.dtype()}, argument.stride(-3),
                              argument.stride(transposed ? -1 : -2), argument.stride(transposed ? -2 : -1));
}

// Batches that share B and follow each other in memory are one tall product, which wastes less of each tile.
void fold_batches_into_rows(Problem& problem) {
    Epilogue& epilogue = problem.epilogue;
    const int64_t rows = problem.a.outer;
    const auto continues = [&](int64_t batch_stride, int64_t row_stride) {
        return rows == 1 || batch_stride == rows * row_stride;
    };
    OutputMatrix* const outputs[] = {&epilogue.d, &epilogue.c, &epilogue.bias};
    bool foldable = problem.batches > 1 && problem.b.batch_stride == 0 &&
                    continues(problem.a.batch_stride, problem.a.outer_stride) &&
                    problem.batches * rows <= std::min(most_along_an_axis, most_in_a_matrix / epilogue.columns);
    for (const OutputMatrix* matrix : outputs)
        foldable = foldable && continues(matrix->batch_stride, matrix->row_stride);
    if (!foldable) return;

    if (rows == 1) problem.a.outer_stride = problem.a.batch_stride;
    problem.a.batch_stride = 0;
    for (OutputMatrix* matrix : outputs) {
        if (rows == 1) matrix->row_stride = matrix->batch_stride;
        matrix->batch_stride = 0;
    }
    epilogue.rows = problem.a.outer = problem.batches * rows;
    problem.batches = 1;
}

Problem describe(const cw_gemm_args& args, const Checks& checks) {
    const Argument a = checks.input("a", args.a).types(floating_types).rank(2, 3);
    const Argument b = checks.input("b", args.b).type_of(a).rank(2, 3).axis_size(-2, a.size(-1), "a's columns (k)");
    const Argument d = checks.output("d", args.d).types(floating_types).rank(2, 3);
    d.axis_size(-2, a.size(-2), "a's rows (m)").axis_size(-1, b.size(-1), "b's columns (n)");
    for (const Argument& operand : {a, b}) {
        if (operand.size(-3) != 1) operand.axis_size(-3, d.size(-3), "d's batches, or 1");
    }
    if (args.beta != 0 && args.c.dtype == CW_NONE) {
        fail(CW_INVALID_ARGUMENT, "c is absent but beta is %g: c is required unless beta is 0", args.beta);
    }
    const cw_tensor absent{};
    const Argument c =
        checks.optional_input("c", args.beta != 0 ? args.c : absent).types(floating_types).rank(0, 3).broadcasts_to(d);
    const Argument bias = checks.optional_input("bias", args.bias).types(floating_types).rank(0, 3).broadcasts_to(d);
    d.apart_from_or_exactly(c);
    check_activation(args.activation);
    check_limit("m", d.size(-2), most_along_an_axis);
    check_limit("n", d.size(-1), most_along_an_axis);
    check_limit("k", a.size(-1), most_along_an_axis);
    check_limit("m times n", d.size(-2) * d.size(-1), most_in_a_matrix);

    const int64_t depth = args.alpha == 0 ? 0 : a.size(-1);
    MatrixView rows{a.data(), a.dtype(), a.size(-2), depth, a.stride(-3), a.stride(-2), a.stride(-1)};
    MatrixView columns{b.data(), b.dtype(), b.size(-1), depth, b.stride(-3), b.stride(-1), b.stride(-2)};
    const bool transposed = d.stride(-2) == 1;
    if (transposed) std::swap(rows, columns);

    Problem problem{d.size(-3),
                    rows,
                    columns,
                    {output_matrix(d, transposed), output_matrix(c, transposed), output_matrix(bias, transposed),
                     rows.outer, columns.outer, args.alpha, args.beta, args.activation}};
    if (!problem.empty()) fold_batches_into_rows(problem);
    return problem;
}

void fill_table(Table<Problem>& table) {
    if constexpr (built_for<Hopper>) add_wgmma_instances(table);
    add_mma_instances(table);
    add_mfma_instances(table);
    add_wmma_instances(table);
    add_stream_instances(table);
    add_fma_instances(table);
}

} // namespace

std::string Problem::summary() const {
    return formatted("%s batch=%" PRId64 " m=%" PRId64 " n=%" PRId64 " k=%" PRId64, cw_dtype_name(a.dtype), batches,
                     a.outer, b.outer, a.depth);
}

} // namespace cw::gemm

CW_DEFINE_OPERATION(gemm, activation, cw::gemm::describe, cw::gemm::fill_table)
