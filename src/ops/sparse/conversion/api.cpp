// cw_sparse_to_dense, cw_sparse_from_dense and cw_sparse_convert: check the arguments and state the problems.
#include "dispatch/operation.hpp"
#include "ops/sparse/arguments.hpp"

namespace cw::sparse {
namespace {

Matrix with_counter(Matrix matrix, const Argument& counter) {
    matrix.bad_count = counter_in(counter);
    return matrix;
}

Argument count_argument(const cw_tensor& view, const Checks& checks) {
    const Argument count = checks.optional_output("count", view).type(CW_I64).rank(0, 1);
    return count.axis_size(-1, 1, "as it is one number");
}

Result result_of(const MatrixArgument& b, const Argument& count, cw_sparse_padding padding) {
    check_range("padding", padding, CW_SPARSE_PAD_WITH_ZEROS, CW_SPARSE_PAD_OUT_OF_RANGE);
    return {b.matrix, padding == CW_SPARSE_PAD_OUT_OF_RANGE && !b.matrix.compressed, count.present(),
            counter_in(count)};
}

ToDense describe_to_dense(const cw_sparse_to_dense_args& args, const Checks& checks) {
    const MatrixArgument a = input_matrix(args.a, checks);
    const Argument dense = checks.output("dense", args.dense).type_of(a.values);
    dense.sizes({args.a.row_count, args.a.column_count});
    return {with_counter(a.matrix, checks.counter(args.bad_count)), dense_of(dense),
            vendor_use(args.trusted, args.instance)};
}

FromDense describe_from_dense(const cw_sparse_from_dense_args& args, const Checks& checks) {
    const Argument dense = checks.input("dense", args.dense).types(value_types).rank(2);
    const MatrixArgument b = output_matrix(args.b, checks);
    b.values.type_of(dense);
    dense.sizes({args.b.row_count, args.b.column_count});
    Result result = result_of(b, count_argument(args.count, checks), args.padding);
    const Argument counter = checks.counter(args.bad_count);
    const bool counts_overflow = counter.present() && !result.has_count;
    if (counts_overflow) result.b.bad_count = counter_in(counter);
    return {dense_of(dense), result, counts_overflow};
}

Conversion describe_conversion(const cw_sparse_convert_args& args, const Checks& checks) {
    const MatrixArgument a = input_matrix(args.a, checks);
    const MatrixArgument b = output_matrix(args.b, checks);
    const bool transposed = flag("transpose", args.transpose);
    const int64_t rows = transposed ? args.a.column_count : args.a.row_count;
    const int64_t columns = transposed ? args.a.row_count : args.a.column_count;
    if (args.b.row_count != rows || args.b.column_count != columns) {
        fail(CW_INVALID_ARGUMENT, "b is %" PRId64 " x %" PRId64 ": it must be %" PRId64 " x %" PRId64 ", as op(a) is",
             args.b.row_count, args.b.column_count, rows, columns);
    }
    b.values.type_of(a.values).sizes_of(a.values);

    const Argument count = count_argument(args.count, checks);
    const Argument positions = checks.optional_output("positions", args.positions).types(index_types);
    check_index_width(positions.sizes_of(a.values), a.matrix.entries, "the number of entries");
    return {with_counter(a.matrix, checks.counter(args.bad_count)), transposed, flag("sort_columns", args.sort_columns),
            result_of(b, count, args.padding), array_of(positions)};
}

void fill_to_dense_table(Table<ToDense>& table) {
    add_to_dense_instances(table);
    add_vendor_to_dense(table);
}

} // namespace
} // namespace cw::sparse

CW_DEFINE_OPERATION(sparse_to_dense, trusted, cw::sparse::describe_to_dense, cw::sparse::fill_to_dense_table)
CW_DEFINE_OPERATION(sparse_from_dense, padding, cw::sparse::describe_from_dense, cw::sparse::add_from_dense_instances)
CW_DEFINE_OPERATION(sparse_convert, padding, cw::sparse::describe_conversion, cw::sparse::add_conversion_instances)
