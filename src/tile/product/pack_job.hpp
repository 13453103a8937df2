#pragma once

#include <cstdint>

namespace cw {

// One operand for pack.hpp. Strides are in elements. The copy is [batches][lines][pitch].
struct PackJob {
    const void* source = nullptr;
    void* destination = nullptr;
    int64_t batches = 0;
    int64_t lines = 0;
    int64_t length = 0;
    int64_t batch_stride = 0;
    int64_t line_stride = 0;
    int64_t element_stride = 0;
    int64_t pitch = 0;
};

} // namespace cw
