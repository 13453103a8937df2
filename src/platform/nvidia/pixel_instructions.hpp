#pragma once

#include "platform/nvidia/hopper_instructions.hpp"
#include "platform/nvidia/pixel_map.hpp"

namespace cw {

// (x, y) is where the first output's first tap lies, and the offsets, at most 255, lead from there to this tap.
CW_DEVICE void load_pixels(void* shared, const TensorMap& map, int channel, int x, int y, int image, uint16_t x_offset,
                           uint16_t y_offset, TransactionBarrier& done) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(platform::shared_address(shared)),
                 "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(done.address()), "h"(x_offset), "h"(y_offset)
                 : "memory");
}

} // namespace cw
