#include "dispatch/operation.hpp"
#include "ops/sparse/arguments.hpp"

namespace cw::sparse {
namespace {

Sampling describe_sampling(const cw_sddmm_args& args, const Checks& checks) {
    const Argument a = checks.input("a", args.a).types(value_types).rank(2, 3);
    const Argument b =
        checks.input("b", args.b).types(value_types).rank(2, 3).axis_size(-2, a.size(-1), "a's columns (n)");
    if (a.size(-3) != 1 && b.size(-3) != 1) b.axis_size(-3, a.size(-3), "a's batches, or 1");
    const int64_t batches = a.size(-3) != 1 ? a.size(-3) : b.size(-3);
    const MatrixArgument c = sampled_matrix(args.c, checks, batches);
    a.axis_size(-2, c.matrix.row_count, "c.row_count");
    b.axis_size(-1, c.matrix.column_count, "c.column_count");

    Sampling problem{dense_of(a),
                     dense_of(b),
                     c.matrix,
                     c.matrix.batches == 1 ? batches : 1,
                     {args.alpha[0], args.alpha[1]},
                     {args.beta[0], args.beta[1]}};
    std::swap(problem.right.rows, problem.right.columns);
    std::swap(problem.right.row_stride, problem.right.column_stride);
    problem.c.bad_count = counter_in(checks.counter(args.bad_count));
    if (!is_complex_type(c.values.dtype()) &&
        (is_complex_type(a.dtype()) || is_complex_type(b.dtype()) || args.alpha[1] != 0 || args.beta[1] != 0))
        fail(CW_INVALID_ARGUMENT, "c.values.dtype is %s but a, b, alpha or beta is complex: it must be c64 or c128",
             cw_dtype_name(c.values.dtype()));
    problem.compute_type =
        choose_compute_type(args.compute_type, {{"a", a.dtype()}, {"b", b.dtype()}, {"c.values", c.values.dtype()}});
    if (problem.alpha == Complex<double>{} || problem.left.empty() || problem.right.empty()) problem.summed = 0;
    return problem;
}

} // namespace

std::string Sampling::summary() const {
    return c.summary() + formatted(" n=%" PRId64 " batch=%" PRId64, left.columns, c.batches * summed);
}

} // namespace cw::sparse

CW_DEFINE_OPERATION(sddmm, bad_count, cw::sparse::describe_sampling, cw::sparse::add_sampling_instances)
