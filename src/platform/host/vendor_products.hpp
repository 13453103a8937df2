// The vendor's sparse products and its conversion to dense, on operands that it takes: packed arrays, and dense
// matrices that are contiguous along one axis. The values of one call have one type: f32, f64, c64 or c128.
#pragma once

#include <cstddef>

#include "crosswave/core.h"
#include "platform/host/device.hpp"

namespace cw::platform {

struct VendorMatrix {
    bool compressed;
    bool wide_indices;
    cw_dtype dtype;
    int64_t row_count;
    int64_t column_count;
    int64_t entries;
    void* rows;
    void* columns;
    void* values;
};

struct VendorDense {
    void* data;
    int64_t rows;
    int64_t columns;
    bool row_major;
    int64_t leading_size;
};

struct VendorProduct {
    VendorMatrix a;
    bool transposed;
    VendorDense b;
    VendorDense c;
    const void* alpha; // on the host, of the values' type
    const void* beta;
};

// The vendor's own size queries need a live device, which instance selection does not have. This bound is generous,
// and each call checks it.
inline size_t vendor_buffer_bytes(const VendorMatrix& a, int64_t dense_columns) {
    const int64_t items = a.entries + a.row_count + a.column_count;
    return static_cast<size_t>(16 * items + (a.entries / 16 + 64) * dense_columns) + (size_t{1} << 20);
}

// b and c are contiguous single columns.
void vendor_spmv(const Queue& queue, const VendorProduct& product, void* buffer);
void vendor_spmm(const Queue& queue, const VendorProduct& product, void* buffer);
void vendor_to_dense(const Queue& queue, const VendorMatrix& a, const VendorDense& dense, void* buffer);

} // namespace cw::platform
