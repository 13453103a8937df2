// Counts the set bits of a ballot.
#pragma once

#include <cstdint>

#include "platform/compiler.hpp"

namespace cw {

CW_DEVICE int count_ones(uint64_t bits) {
#if defined(__CUDA_ARCH__)
    return __popcll(bits);
#else
    return __builtin_popcountll(bits);
#endif
}

} // namespace cw
