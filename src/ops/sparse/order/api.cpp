#include "dispatch/operation.hpp"
#include "ops/sparse/arguments.hpp"

namespace cw::sparse {
namespace {

Ordering describe_ordering(const cw_sparse_order_args& args, const Checks& checks) {
    Matrix a = input_matrix(args.a, checks).matrix;
    a.bad_count = counter_in(checks.counter(args.bad_count));
    const bool transposed = flag("transpose", args.transpose);
    return {a, transposed, order_of(checks.output("order", args.order), a, transposed)};
}

} // namespace
} // namespace cw::sparse

CW_DEFINE_OPERATION(sparse_order, bad_count, cw::sparse::describe_ordering, cw::sparse::add_ordering_instance)
