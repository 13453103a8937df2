// Descriptors for Hopper's TMA.
#pragma once

#include <array>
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

// In im2col mode one copy gathers a filter tap's pixels for consecutive outputs, across rows and images.
// Where the filter's first tap may lie along the width or the height: from `lower` to the last pixel plus `upper`.
struct Im2colAxis {
    int lower; // both -128 to 127
    int upper;
    int step; // 1 to 8
};

// The axes are channels, width, height and images; `walk` is for the middle two. A copy brings `pixels` rows of 128
// bytes, laid out as make_tensor_map's are, with zeros for whatever lies outside the tensor.
// The thread must have a current context, which make_tensor_map sees to.
TensorMap make_im2col_map(const void* data, int element_bytes, const std::array<TensorMapAxis, 4>& axes,
                          const std::array<Im2colAxis, 2>& walk, int pixels);

} // namespace cw
