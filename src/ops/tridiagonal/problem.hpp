// A batch of tridiagonal systems, as the instances see it.
#pragma once

#include <string>

#include "dispatch/table.hpp"
#include "platform/device/compiler.hpp"

namespace cw::tridiagonal {

// An axis of size 1 has stride 0.
struct View {
    void* data;
    int64_t system_stride;
    int64_t row_stride;
    int64_t column_stride;
    bool in_chunks; // each column is contiguous and starts on a chunk, and all its rows may be read

    template <class T>
    [[nodiscard]] CW_HOST_DEVICE T* at(int64_t system, int64_t row, int64_t column = 0) const {
        return static_cast<T*>(data) + (system * system_stride + row * row_stride + column * column_stride);
    }
};

// A transpose is already folded in, so the first row of `lower` and the last of `upper` may lie outside the memory.
struct Matrix {
    View lower;
    View diagonal;
    View upper;
    int64_t rows;
};

struct Flags {
    void* data; // null if the caller wants none
    cw_dtype dtype;
    int64_t stride;
};

struct Problem {
    cw_dtype dtype;
    int64_t systems;
    int64_t columns; // 0 if there are no rows
    Matrix matrix;
    View b;
    View x;
    Flags singular;
    bool instance_is_forced;

    [[nodiscard]] bool empty() const { return systems == 0 || (columns == 0 && singular.dtype == CW_NONE); }
    [[nodiscard]] std::string summary() const;
};

void add_partitioned_instances(Table<Problem>& table);
void add_vendor_instance(Table<Problem>& table);

} // namespace cw::tridiagonal
