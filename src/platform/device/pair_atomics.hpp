// Atomic additions to 16-bit floats, two neighbours at a time.
#pragma once

#include "platform/device/instructions.hpp"

namespace cw {
namespace platform {

// If the word is not `expected`, that becomes what it is.
CW_DEVICE bool replace_word(uint32_t* address, uint32_t& expected, uint32_t desired) {
#if defined(__CUDA_ARCH__)
    const uint32_t wanted = expected;
    expected = atomicCAS(address, wanted, desired);
    return expected == wanted;
#elif defined(__HIP_DEVICE_COMPILE__)
    return __hip_atomic_compare_exchange_strong(address, &expected, desired, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                                __HIP_MEMORY_SCOPE_AGENT);
#else
    return __atomic_compare_exchange_n(address, &expected, desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
#endif
}

} // namespace platform

// Relaxed, on an aligned word of global memory. A chip without `pair_atomics` compares and swaps.
template <class T>
CW_DEVICE void atomic_add_pair(uint32_t* address, uint32_t pair) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    if constexpr (std::is_same_v<T, Half>) {
        asm volatile("red.global.add.noftz.f16x2 [%0], %1;" ::"l"(address), "r"(pair) : "memory");
    } else {
        asm volatile("red.global.add.noftz.bf16x2 [%0], %1;" ::"l"(address), "r"(pair) : "memory");
    }
#elif defined(__gfx942__) || defined(__gfx950__)
    if constexpr (std::is_same_v<T, Half>) {
        asm volatile("global_atomic_pk_add_f16 %0, %1, off" ::"v"(address), "v"(pair) : "memory");
    } else {
        asm volatile("global_atomic_pk_add_bf16 %0, %1, off" ::"v"(address), "v"(pair) : "memory");
    }
#else
    const auto terms = unpack_pair<T>(pair);
    uint32_t old = 0; // a guess, which is right for the first term of a zeroed sum
    while (!platform::replace_word(
        address, old, pack_pair<T>(unpack_pair<T>(old)[0] + terms[0], unpack_pair<T>(old)[1] + terms[1]))) {
    }
#endif
}

} // namespace cw
