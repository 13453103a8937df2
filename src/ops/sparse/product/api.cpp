// cw_spmv and cw_spmm: check the arguments and state both as one problem.
#include "dispatch/operation.hpp"
#include "ops/sparse/arguments.hpp"
#include "ops/sparse/plan.hpp"

namespace cw::sparse {
namespace {

// A bound on the multiplications, which keeps counts of blocks and of workspace bytes far from overflow.
constexpr double most_terms = 0x1p60;

void check_complex_parts(const Product& product, const Argument& b, const Argument& c) {
    if (is_complex_type(c.dtype())) return;
    const auto require_real = [&](bool complex, const char* name) {
        if (!complex) return;
        fail(CW_INVALID_ARGUMENT, "%s.dtype is %s but %s is complex: it must be c64 or c128", c.name(),
             cw_dtype_name(c.dtype()), name);
    };
    require_real(is_complex_type(product.a.values.dtype), "a");
    require_real(is_complex_type(b.dtype()), b.name());
    require_real(product.alpha.imaginary != 0, "alpha");
    require_real(product.beta.imaginary != 0, "beta");
}

template <class Args>
Product describe_product(const Args& args, const Checks& checks, const Argument& b, const Argument& c) {
    Product product{};
    product.b = dense_of(b.types(value_types));
    product.c = dense_of(c.types(value_types));
    const bool vectors = c.axes() == 1;
    int64_t* const bad_count = counter_in(checks.counter(args.bad_count));
    if (args.plan != nullptr) {
        check_against_plan(*args.plan, args.a, flag("transpose", args.transpose));
        product.a = args.plan->matrix;
        product.plan_device = args.plan->device_index;
        product.plan_count = {args.plan->bad_count, bad_count};
    } else {
        const MatrixArgument a = input_matrix(args.a, checks, vectors ? nullptr : &product.c.batches);
        product.a = a.matrix;
        product.a.bad_count = bad_count;
        product.transposed = flag("transpose", args.transpose);
    }
    Matrix& a = product.a;
    if (const Argument order = checks.optional_input("order", args.order); order.present()) {
        if (args.plan != nullptr || a.batches != 1)
            fail(CW_INVALID_ARGUMENT, "order is given: it serves one matrix, with no plan and no batch axis");
        const Indices array = order_of(order, a, product.transposed);
        if (product.transposed || !a.ordered) product.order = array;
    }
    b.axis_size(vectors ? 0 : -2, product.transposed ? a.row_count : a.column_count, "the columns of op(a)");
    c.axis_size(vectors ? 0 : -2, product.transposed ? a.column_count : a.row_count, "the rows of op(a)");

    product.alpha = {args.alpha[0], args.alpha[1]};
    product.beta = {args.beta[0], args.beta[1]};
    check_complex_parts(product, b, c);
    product.compute_type = choose_compute_type(
        args.compute_type, {{"a.values", a.values.dtype}, {b.name(), b.dtype()}, {c.name(), c.dtype()}});
    product.allows_atomics = flag("allow_atomics", args.allow_atomics);
    product.vendor_use = vendor_use(args.trusted, args.instance);

    const double terms = static_cast<double>(a.entries) * static_cast<double>(product.c.batches * product.c.columns);
    if (terms > most_terms) fail(CW_UNSUPPORTED, "entries times n times batches is %g: the limit is 2^60", terms);
    if (product.alpha == Complex<double>{} || product.b.rows == 0) a.entries = product.plan_count.count = 0;
    if (a.entries == 0) product.order = {};
    return product;
}

Product describe_spmv(const cw_spmv_args& args, const Checks& checks) {
    const Argument x = checks.input("x", args.x).rank(1);
    const Argument y = checks.output("y", args.y).rank(1);
    return describe_product(args, checks, x, y);
}

Product describe_spmm(const cw_spmm_args& args, const Checks& checks) {
    const Argument b = checks.input("b", args.b).rank(2, 3);
    const Argument c = checks.output("c", args.c).rank(2, 3).axis_size(-1, b.size(-1), "b's columns (n)");
    if (b.size(-3) != 1) b.axis_size(-3, c.size(-3), "c's batches, or 1");
    return describe_product(args, checks, b, c);
}

void fill_spmv_table(Table<Product>& table) {
    add_rows_instances(table);
    add_segments_instances(table);
    add_balanced_instances(table);
    add_atomic_instance(table);
    add_scatter_instance(table);
    add_vendor_spmv(table);
}

void fill_spmm_table(Table<Product>& table) {
    add_wide_instances(table);
    add_rows_instances(table);
    add_balanced_instances(table);
    add_atomic_instance(table);
    add_vendor_spmm(table);
}

} // namespace

std::string Product::summary() const {
    return a.summary() +
           formatted(" transpose=%d n=%" PRId64 " batch=%" PRId64, int{transposed}, c.columns, c.batches) +
           (a.ordered ? "" : " unsorted") + (plan_device >= 0 ? " planned" : "") + (allows_atomics ? " atomics" : "") +
           (order.present() ? " ordered" : "") + (vendor_use != VendorUse::excluded ? " trusted" : "");
}

} // namespace cw::sparse

CW_DEFINE_OPERATION(spmv, trusted, cw::sparse::describe_spmv, cw::sparse::fill_spmv_table)
CW_DEFINE_OPERATION(spmm, trusted, cw::sparse::describe_spmm, cw::sparse::fill_spmm_table)
