#include "ops/block_sparse/arguments.hpp"

namespace cw::block_sparse {
namespace {

int64_t blocks_along(const std::string& name, int64_t size, const Argument& values, int axis) {
    const int64_t side = values.size(axis);
    check_range(name.c_str(), size, 0, most_tensor_bytes);
    if (side == 0) {
        fail(CW_INVALID_ARGUMENT, "%s.sizes[%d] is 0: a block must not be empty", values.name(), values.axes() + axis);
    }
    if (size % side != 0) {
        fail(CW_INVALID_ARGUMENT, "%s is %" PRId64 ": it must be a multiple of the blocks' %s, %" PRId64, name.c_str(),
             size, axis == -2 ? "height" : "width", side);
    }
    return size / side;
}

MatrixArgument assemble(const std::string& name, const cw_bsr_matrix& given, const Argument& values,
                        const Argument& rows, const Argument& columns) {
    values.types(floating_types).rank(3, CW_MAX_RANK);
    const int64_t block_rows = blocks_along(name + ".row_count", given.row_count, values, -2);
    const int64_t block_columns = blocks_along(name + ".column_count", given.column_count, values, -1);
    const int64_t blocks = values.size(-3);
    check_range((name + ".longest_row").c_str(), given.longest_row, 0, INT64_MAX);
    rows.types(index_types).rank(1, CW_MAX_RANK).axis_size(-1, block_rows + 1, "one more than the block rows");
    columns.types(index_types).rank(1, CW_MAX_RANK).axis_size(-1, blocks, "the number of blocks");
    if (rows.dtype() == CW_I32 && blocks > INT32_MAX) {
        fail(CW_INVALID_ARGUMENT, "%s.dtype is i32: it must be i64 for %" PRId64 " blocks", rows.name(), blocks);
    }
    return {values,          rows,
            columns,         values.size(-2),
            values.size(-1), {block_rows, blocks, blocks, block_columns, indices_of(rows), {}, indices_of(columns)}};
}

} // namespace

Batches batches_of(std::initializer_list<Batched> arrays, bool exactly) {
    const Batched& whole = *arrays.begin();
    Batches batches;
    for (int outward = 1; outward < CW_MAX_RANK; ++outward) {
        Batches::Axis axis{whole.array.size(-whole.inner - outward), {}};
        for (const auto& [array, inner, shift] : arrays) {
            const int own = -inner - outward;
            axis.strides.*shift = array.stride(own);
            if (!array.present() || array.size(own) == axis.size || (array.size(own) == 1 && !exactly)) continue;
            fail(CW_INVALID_ARGUMENT, "%s has %" PRId64 " batches along axis %d: it must have %" PRId64 ", as %s has%s",
                 array.name(), array.size(own), own, axis.size, whole.array.name(), exactly ? "" : ", or 1");
        }
        batches.append(axis);
    }
    return batches;
}

void MatrixArgument::check_dense_form(const Argument& dense) const {
    dense.type_of(values).rank(2, CW_MAX_RANK);
    dense.axis_size(-2, pattern.rows * height, "row_count").axis_size(-1, pattern.b_blocks * width, "column_count");
}

MatrixArgument input_matrix(const cw_bsr_matrix& a, const Checks& checks) {
    const Argument values = checks.input("a.values", a.values);
    // The offsets of a matrix with no blocks are not read, so they may be null.
    const Argument rows = (values.size(-3) == 0 ? Checks(Checks::Purpose::query) : checks).input("a.rows", a.rows);
    return assemble("a", a, values, rows, checks.input("a.columns", a.columns));
}

MatrixArgument output_matrix(const cw_bsr_matrix& b, const Checks& checks) {
    const Argument values = checks.output("b.values", b.values);
    const Argument rows = checks.output("b.rows", b.rows);
    const Argument columns = checks.output("b.columns", b.columns);
    const MatrixArgument matrix = assemble("b", b, values, rows, columns);
    if (columns.dtype() == CW_I32 && matrix.pattern.b_blocks > INT32_MAX) {
        fail(CW_INVALID_ARGUMENT, "b.columns.dtype is i32: it must be i64 for %" PRId64 " block columns",
             matrix.pattern.b_blocks);
    }
    return matrix;
}

Stack stack_of(const Argument& array) {
    return {{array.data(), array.dtype()}, array.size(-3), array.stride(-3), array.stride(-2), array.stride(-1)};
}

Stack panels_of(const Argument& matrix, int64_t height) {
    const int64_t panels = matrix.size(-2) / height;
    return {{matrix.data(), matrix.dtype()},
            panels,
            panels > 1 ? height * matrix.stride(-2) : 0,
            matrix.stride(-2),
            matrix.stride(-1)};
}

} // namespace cw::block_sparse
