// Descriptors for Hopper's tensor copy engine (TMA).
#pragma once

#include <cstdint>
#include <initializer_list>

namespace cw {

// Lives in a kernel's Params.
struct alignas(64) TensorMap {
    uint64_t opaque[16];
};

struct TensorMapAxis {
    int64_t size;         // below 2^32
    int64_t stride_bytes; // a multiple of 16 below 2^40; not read for the first axis, which is contiguous
    int box;              // elements that one copy moves, at most 256
};

// Axes come fastest first. A box's rows are 128 bytes, and lie in shared memory with chunk c of row r at c ^ (r % 8).
// Loads beyond a size give zeros, and stores there are dropped.
TensorMap make_tensor_map(const void* data, int element_bytes, std::initializer_list<TensorMapAxis> axes);

} // namespace cw
