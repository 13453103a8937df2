// The copy engine's im2col mode: one copy gathers a filter tap's pixels for a run of outputs, across rows and images.
#pragma once

#include <array>

#include "platform/nvidia/tensor_map.hpp"

namespace cw {

// Where the filter's first tap may lie along the width or the height: from `lower` to the last pixel plus `upper`.
struct PixelAxis {
    int lower; // both -128 to 127
    int upper;
    int step; // 1 to 8
};

// The axes are channels, width, height and images; `walk` is for the middle two. A copy brings `pixels` rows of 128
// bytes, laid out as make_tensor_map's are, with zeros for whatever lies outside the tensor.
// The thread must have a current context, which make_tensor_map sees to.
TensorMap make_pixel_map(const void* data, int element_bytes, const std::array<TensorMapAxis, 4>& axes,
                         const std::array<PixelAxis, 2>& walk, int pixels);

} // namespace cw
