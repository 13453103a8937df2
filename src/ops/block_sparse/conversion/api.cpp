// cw_bsr_from_dense and cw_bsr_to_dense: their argument checks.
#include "dispatch/operation.hpp"
#include "ops/block_sparse/arguments.hpp"
#include "ops/block_sparse/conversion/problem.hpp"

namespace cw::block_sparse {
namespace {

Conversion conversion_of(const MatrixArgument& matrix, const Argument& dense, const Argument& count, bool exactly) {
    matrix.check_dense_form(dense);
    return {matrix.pattern,
            stack_of(matrix.values),
            panels_of(dense, matrix.height),
            matrix.height,
            matrix.width,
            batches_of({{dense, 2, &Shifts::d},
                        {matrix.values, 3, &Shifts::a},
                        {matrix.rows, 1, &Shifts::offsets},
                        {matrix.columns, 1, &Shifts::indices},
                        {count, 0, &Shifts::c}},
                       exactly)};
}

FromDense describe_from_dense(const cw_bsr_from_dense_args& args, const Checks& checks) {
    const Argument dense = checks.input("dense", args.dense);
    const MatrixArgument b = output_matrix(args.b, checks);
    const Argument count = checks.optional_output("count", args.count).type(CW_I64).rank(0, CW_MAX_RANK - 1);
    const Argument counter = checks.counter(args.bad_count);
    return {conversion_of(b, dense, count, true), static_cast<int64_t*>(count.data()), counter_in(counter)};
}

ToDense describe_to_dense(const cw_bsr_to_dense_args& args, const Checks& checks) {
    const MatrixArgument a = input_matrix(args.a, checks);
    const Argument dense = checks.output("dense", args.dense);
    const Argument counter = checks.counter(args.bad_count);
    const cw_tensor absent{};
    return {conversion_of(a, dense, {"count", absent}, false), counter_in(counter)};
}

} // namespace

std::string Conversion::summary() const {
    return formatted("%s batch=%" PRId64 " m=%" PRId64 " k=%" PRId64 " block=%" PRId64 "x%" PRId64 " blocks=%" PRId64,
                     cw_dtype_name(values.first.dtype), batches.count, pattern.rows * height, pattern.b_blocks * width,
                     height, width, pattern.terms);
}

} // namespace cw::block_sparse

CW_DEFINE_OPERATION(bsr_from_dense, count, cw::block_sparse::describe_from_dense,
                    cw::block_sparse::add_from_dense_instance)
CW_DEFINE_OPERATION(bsr_to_dense, bad_count, cw::block_sparse::describe_to_dense,
                    cw::block_sparse::add_to_dense_instance)
