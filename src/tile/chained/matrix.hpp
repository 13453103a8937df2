// The tensors of chained products, as their kernels see them.
#pragma once

#include "crosswave/core.h"
#include "tile/arithmetic.hpp"
#include "tile/floats.hpp"

namespace cw::chained {

// No tile has more lines.
constexpr int most_tile_lines = 256;

// A matrix from some row and column onwards. Its counts may be negative, which is as good as 0.
struct Matrix {
    char* data;
    int64_t row_bytes;
    int64_t column_bytes;
    int rows;
    int columns;
    cw_dtype dtype;
    bool has_chunks; // rows are whole, aligned runs of eight elements, and a tile of them spans under 2 GiB

    [[nodiscard]] CW_HOST_DEVICE char* at(int row, int column) const {
        return data + row * row_bytes + column * column_bytes;
    }
    [[nodiscard]] CW_HOST_DEVICE bool present() const { return dtype != CW_NONE; }
    [[nodiscard]] CW_HOST_DEVICE AnyFloats floats_at(int row, int column = 0) const { return {at(row, column), dtype}; }
    [[nodiscard]] CW_DEVICE float read(int row, int column = 0) const { return floats_at(row, column).read()[0]; }
    CW_DEVICE void write(int row, int column, float value) const { floats_at(row, column).write<1>({value}); }
    [[nodiscard]] CW_HOST_DEVICE Matrix from(int row, int column = 0) const {
        return {at(row, column), row_bytes, column_bytes, rows - row, columns - column, dtype, has_chunks};
    }
};

// [batch][head][row][column]. An absent one has the type NONE.
struct View {
    Matrix first;
    int64_t batch_bytes;
    int64_t head_bytes;

    [[nodiscard]] CW_HOST_DEVICE bool present() const { return first.dtype != CW_NONE; }
    [[nodiscard]] CW_HOST_DEVICE Matrix of(int64_t batch, int head) const {
        Matrix matrix = first;
        matrix.data += batch * batch_bytes + head * head_bytes;
        return matrix;
    }
    [[nodiscard]] CW_HOST_DEVICE Matrix of(int64_t batch, int head, int first_row, int rows) const {
        Matrix matrix = of(batch, head).from(first_row);
        matrix.rows = rows;
        return matrix;
    }
};

} // namespace cw::chained
