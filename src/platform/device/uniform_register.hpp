#pragma once

#include "platform/device/compiler.hpp"

namespace cw {

// A value that all of a wave's lanes hold, moved to one of NVIDIA's uniform registers. After wave_uniform the assembler
// may still keep it in a lane's, and copy everything that follows from it across. A reduction can end nowhere else.
CW_DEVICE uint32_t in_uniform_register(uint32_t value) {
#if defined(__CUDA_ARCH__)
    asm volatile("redux.sync.or.b32 %0, %0, 0xFFFFFFFF;" : "+r"(value));
#endif
    return value;
}

} // namespace cw
