// gtsv2 of hipSPARSE or cuSPARSE. See vendor_sparse.hpp.
#pragma once

#include <cstddef>

#include "crosswave/core.h"
#include "platform/host/device.hpp"
#include "platform/host/vendor_sparse.hpp"

namespace cw::platform {

// One system. The diagonals are contiguous, with zeros in their unused corners; the solution replaces `sides`.
struct VendorTridiagonal {
    cw_dtype dtype;
    int rows;
    int columns;
    const void* lower;
    const void* diagonal;
    const void* upper;
    void* sides;
    int column_stride;
};

// Reads none of the system's memory.
size_t vendor_tridiagonal_buffer_bytes(const Queue& queue, const VendorTridiagonal& system);
void vendor_tridiagonal_solve(const Queue& queue, const VendorTridiagonal& system, void* buffer);

} // namespace cw::platform
