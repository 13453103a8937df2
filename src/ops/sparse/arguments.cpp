#include "ops/sparse/arguments.hpp"

#include "dispatch/log.hpp"
#include "ops/sparse/order/order.hpp"
#include "platform/host/vendor_sparse.hpp"
#include "platform/numbers/vector.hpp"

namespace cw::sparse {
namespace {

// It leaves room to add rows to entries, and to count either in bytes.
constexpr int64_t most_along_an_axis = int64_t{1} << 48;

bool is_double(cw_dtype dtype) { return dtype == CW_F64 || dtype == CW_C128; }

void check_header(const std::string& name, const cw_sparse_matrix& matrix) {
    check_range((name + ".format").c_str(), matrix.format, CW_SPARSE_CSR, CW_SPARSE_COO);
    check_range((name + ".sorted").c_str(), matrix.sorted, 0, 1);
    check_range((name + ".longest_row").c_str(), matrix.longest_row, 0, INT64_MAX);
    for (const auto& [field, size] :
         {std::pair{".row_count", matrix.row_count}, {".column_count", matrix.column_count}}) {
        check_range((name + field).c_str(), size, 0, INT64_MAX);
        check_limit((name + field).c_str(), size, most_along_an_axis);
    }
}

MatrixArgument assemble(const cw_sparse_matrix& given, const Argument& values, const Argument& rows,
                        const Argument& columns) {
    const bool compressed = given.format == CW_SPARSE_CSR;
    const int64_t entries = values.size(-1);
    check_limit("the number of entries", entries, most_along_an_axis);
    columns.types(index_types).axis_size(-1, entries, "the number of values");
    rows.types(index_types);
    if (compressed) {
        rows.axis_size(-1, given.row_count + 1, "one more than row_count");
        check_index_width(rows, entries, "the number of entries");
    } else {
        rows.axis_size(-1, entries, "the number of values");
    }

    Matrix matrix{};
    matrix.compressed = compressed;
    matrix.ordered = compressed || given.sorted != 0;
    matrix.padded = !compressed;
    matrix.row_count = given.row_count;
    matrix.column_count = given.column_count;
    matrix.entries = entries;
    matrix.batches = std::max({values.size(-2), rows.size(-2), columns.size(-2)});
    matrix.longest_row = given.longest_row;
    matrix.rows = array_of(rows);
    matrix.columns = array_of(columns);
    matrix.values = {values.data(), values.dtype(), static_cast<int>(cw_dtype_size(values.dtype())),
                     entries > 1 ? values.stride(-1) : 1, values.stride(-2)};
    return {values, rows, columns, matrix};
}

} // namespace

MatrixArgument input_matrix(const cw_sparse_matrix& a, const Checks& checks, const int64_t* batches) {
    check_header("a", a);
    const int most_axes = batches != nullptr ? 2 : 1;
    const Argument values = checks.input("a.values", a.values).types(value_types).rank(1, most_axes);
    const Argument columns = checks.input("a.columns", a.columns).rank(1, most_axes);
    // The offsets of a matrix with no entries are not read, so they may be null.
    const bool no_entries = values.size(-1) == 0;
    const Argument rows =
        (no_entries ? Checks(Checks::Purpose::query) : checks).input("a.rows", a.rows).rank(1, most_axes);
    for (const Argument& array : {values, rows, columns}) {
        if (batches != nullptr && array.size(-2) != 1) array.axis_size(-2, *batches, "c's batches, or 1");
    }
    MatrixArgument argument = assemble(a, values, rows, columns);
    check_limit("the number of entries in all batches", argument.matrix.entries,
                most_along_an_axis / std::max<int64_t>(argument.matrix.batches, 1));
    if (no_entries) argument.matrix.compressed = argument.matrix.padded = false;
    return argument;
}

MatrixArgument output_matrix(const cw_sparse_matrix& b, const Checks& checks) {
    check_header("b", b);
    const Argument values = checks.output("b.values", b.values).types(value_types).rank(1);
    const Argument rows = checks.output("b.rows", b.rows).rank(1);
    const Argument columns = checks.output("b.columns", b.columns).rank(1);
    const MatrixArgument argument = assemble(b, values, rows, columns);
    check_index_width(columns, b.column_count, "b.column_count");
    if (!argument.matrix.compressed) check_index_width(rows, b.row_count, "b.row_count");
    return argument;
}

MatrixArgument sampled_matrix(const cw_sparse_matrix& c, const Checks& checks, int64_t batches) {
    check_header("c", c);
    const Argument values = checks.output("c.values", c.values).types(value_types).rank(1, 2);
    const Argument columns = checks.input("c.columns", c.columns).rank(1, 2);
    const Argument rows =
        (values.size(-1) == 0 ? Checks(Checks::Purpose::query) : checks).input("c.rows", c.rows).rank(1, 2);
    if (values.size(-2) != 1 && batches != 1) values.axis_size(-2, batches, "the factors' batches, or 1");
    for (const Argument& array : {rows, columns}) {
        if (array.size(-2) != 1) array.axis_size(-2, values.size(-2), "the values' batches, or 1");
    }
    MatrixArgument argument = assemble(c, values, rows, columns);
    argument.matrix.batches = values.size(-2);
    argument.matrix.padded = false;
    return argument;
}

Indices array_of(const Argument& argument) {
    return {argument.data(), argument.dtype(), argument.size(-1) > 1 ? argument.stride(-1) : 1, argument.stride(-2)};
}

void check_index_width(const Argument& indices, int64_t largest, const char* what) {
    if (indices.dtype() != CW_I32 || largest <= INT32_MAX) return;
    fail(CW_INVALID_ARGUMENT, "%s.dtype is i32 but %s is %" PRId64 ": beyond 2^31 - 1 it must be i64", indices.name(),
         what, largest);
}

Dense dense_of(const Argument& argument) {
    if (argument.axes() == 1)
        return {argument.data(), argument.dtype(), 1, argument.size(0), 1, 0, argument.stride(0), 0};
    return {argument.data(),   argument.dtype(),    argument.size(-3),   argument.size(-2),
            argument.size(-1), argument.stride(-3), argument.stride(-2), argument.stride(-1)};
}

cw_dtype choose_compute_type(cw_dtype wanted, std::initializer_list<NamedType> operands) {
    const auto any = [&](bool (*test)(cw_dtype)) { return std::ranges::any_of(operands, test, &NamedType::dtype); };
    if (wanted == CW_NONE) {
        wanted = any(is_complex_type) ? (any(is_double) ? CW_C128 : CW_C64) : (any(is_double) ? CW_F64 : CW_F32);
    }
    if (wanted < CW_F32 || wanted > CW_C128) {
        fail(CW_INVALID_ARGUMENT, "compute_type is %d: it must be CW_NONE, CW_F32, CW_F64, CW_C64 or CW_C128", wanted);
    }
    for (const auto& [name, dtype] : operands) {
        if ((is_complex_type(dtype) && !is_complex_type(wanted)) || (is_double(dtype) && !is_double(wanted))) {
            fail(CW_INVALID_ARGUMENT, "compute_type is %s but %s.dtype is %s: it must hold every operand",
                 cw_dtype_name(wanted), name, cw_dtype_name(dtype));
        }
        if (cw_dtype_size(dtype) == 2 && wanted != CW_F32) {
            fail(CW_UNSUPPORTED, "%s.dtype is %s but the sums are in %s: 16-bit operands are summed in f32 only", name,
                 cw_dtype_name(dtype), cw_dtype_name(wanted));
        }
    }
    return wanted;
}

Indices order_of(const Argument& order, const Matrix& a, bool transposed) {
    order.types(index_types)
        .rank(1)
        .axis_size(0, OrderParts::size(a, transposed), "twice the entries, plus op(a)'s rows, plus 3");
    check_index_width(order, std::max({a.entries, a.row_count, a.column_count}), "one of a's sizes");
    return array_of(order);
}

bool flag(const char* name, int32_t value) {
    check_range(name, value, 0, 1);
    return value != 0;
}

VendorUse vendor_use(int32_t trusted, const char* forced_instance) {
    const VendorUse unforced = flag("trusted", trusted) ? VendorUse::admitted : VendorUse::excluded;
    const bool forced = forced_instance != nullptr && std::strcmp(forced_instance, platform::vendor_sparse_name) == 0;
    return forced ? VendorUse::forced : unforced;
}

bool Dense::has_aligned_rows() const {
    const auto per_chunk = static_cast<int64_t>(chunk_bytes / cw_dtype_size(dtype));
    return (column_stride == 1 || columns == 1) && reinterpret_cast<uintptr_t>(data) % chunk_bytes == 0 &&
           columns % per_chunk == 0 && row_stride % per_chunk == 0 && batch_stride % per_chunk == 0;
}

std::string Matrix::summary() const {
    return formatted("%s %s %" PRId64 "x%" PRId64 " entries=%" PRId64, compressed ? "csr" : "coo",
                     cw_dtype_name(values.dtype), row_count, column_count, entries);
}

} // namespace cw::sparse
