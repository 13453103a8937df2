// A hint that global memory will soon be read.
#pragma once

#include "platform/compiler.hpp"

namespace cw {

// Starts the 32 bytes around a valid address on their way to the L2, and holds no register meanwhile. AMD's chips
// have no such instruction, so there, as on the emulator, it does nothing.
CW_DEVICE void prefetch([[maybe_unused]] const void* address) {
#if defined(__CUDA_ARCH__)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

} // namespace cw
