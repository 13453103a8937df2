// cw_tridiagonal: checks the arguments and states the problem in its simplest form.
#include "crosswave/tridiagonal.h"

#include "dispatch/operation.hpp"
#include "ops/tridiagonal/problem.hpp"
#include "platform/numbers/vector.hpp"
#include "tile/arithmetic.hpp"

namespace cw::tridiagonal {
namespace {

constexpr std::array<cw_dtype, 4> scalar_types = {CW_F32, CW_F64, CW_C64, CW_C128};
constexpr std::array<cw_dtype, 3> singular_types = {CW_I32, CW_U8, CW_BOOL};

int row_axis(const Argument& sides) { return sides.axes() == 1 ? -1 : -2; }
int64_t columns_of(const Argument& sides) { return sides.axes() == 1 ? 1 : sides.size(-1); }

View make_view(const Argument& argument, int64_t system_stride, int64_t row_stride, int64_t column_stride) {
    const auto per_chunk = static_cast<int64_t>(chunk_bytes / cw_dtype_size(argument.dtype()));
    return {argument.data(), system_stride, row_stride, column_stride,
            row_stride == 1 && is_aligned(argument.data(), chunk_bytes) && system_stride % per_chunk == 0 &&
                column_stride % per_chunk == 0};
}

View diagonal_view(const Argument& diagonal) {
    return make_view(diagonal, diagonal.stride(-2), diagonal.stride(-1), 0);
}

View sides_view(const Argument& sides) {
    return make_view(sides, sides.stride(-3), sides.stride(row_axis(sides)), sides.axes() == 1 ? 0 : sides.stride(-1));
}

// Row i of the result is row i + `rows` of the diagonal.
View shifted_view(const Argument& diagonal, int rows) {
    View view = diagonal_view(diagonal);
    const auto bytes = static_cast<uintptr_t>(rows * view.row_stride) * cw_dtype_size(diagonal.dtype());
    view.data = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(view.data) + bytes);
    view.in_chunks = false;
    return view;
}

Problem describe(const cw_tridiagonal_args& args, const Checks& checks) {
    const Argument d = checks.input("d", args.d).types(scalar_types).rank(1, 2);
    const int64_t rows = d.size(-1);
    const char* const rule = "d's length (m)";
    const Argument dl = checks.input("dl", args.dl).type_of(d).rank(1, 2).axis_size(-1, rows, rule);
    const Argument du = checks.input("du", args.du).type_of(d).rank(1, 2).axis_size(-1, rows, rule);
    const Argument b = checks.input("b", args.b).type_of(d).rank(1, 3);
    b.axis_size(row_axis(b), rows, rule);
    const Argument x = checks.output("x", args.x).type_of(d).rank(b.axes() == 1 ? 1 : 2, b.axes() == 1 ? 1 : 3);
    x.axis_size(row_axis(x), rows, rule).axis_size(-1, b.size(-1), "b's columns (n)").apart_from_or_exactly(b);

    const int64_t systems = x.size(-3);
    const Argument singular = checks.optional_output("singular", args.singular).types(singular_types);
    singular.rank(systems == 1 ? 0 : 1, 1).axis_size(-1, systems, "x's batches");
    if (b.size(-3) != 1) b.axis_size(-3, systems, "x's batches, or 1");
    for (const Argument& diagonal : {dl, d, du}) {
        if (diagonal.size(-2) != 1) diagonal.axis_size(-2, systems, "x's batches, or 1");
    }
    check_range("transpose", args.transpose, 0, 1);

    const Matrix matrix = args.transpose != 0
                              ? Matrix{shifted_view(du, -1), diagonal_view(d), shifted_view(dl, 1), rows}
                              : Matrix{diagonal_view(dl), diagonal_view(d), diagonal_view(du), rows};
    return {d.dtype(),
            systems,
            rows == 0 ? 0 : columns_of(x),
            matrix,
            sides_view(b),
            sides_view(x),
            {singular.data(), singular.dtype(), singular.stride(-1)},
            args.instance != nullptr};
}

void fill_table(Table<Problem>& table) {
    add_partitioned_instances(table);
    add_vendor_instance(table);
}

} // namespace

std::string Problem::summary() const {
    return formatted("%s batch=%" PRId64 " m=%" PRId64 " n=%" PRId64, cw_dtype_name(dtype), systems, matrix.rows,
                     columns);
}

} // namespace cw::tridiagonal

CW_DEFINE_OPERATION(tridiagonal, transpose, cw::tridiagonal::describe, cw::tridiagonal::fill_table)
