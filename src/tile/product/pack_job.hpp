#pragma once

#include "platform/host/device.hpp"

namespace cw {

// One operand for pack.hpp. Strides are in elements. The copy is [batches][lines][pitch].
struct PackJob {
    const void* source = nullptr;
    int64_t batches = 0;
    int64_t lines = 0;
    int64_t length = 0;
    int64_t batch_stride = 0;
    int64_t line_stride = 0;
    int64_t element_stride = 0;
    int64_t pitch = 0;
    void* destination = nullptr;
};

// Both copies in one launch. A job of no batches is none.
void pack_operands(const Queue& queue, const PackJob& first, const PackJob& second, int element_bytes);

} // namespace cw
