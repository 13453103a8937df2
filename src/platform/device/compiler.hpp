// Function qualifiers and loop hints, spelled once for the three compilers.
#pragma once

#include <type_traits>

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#endif

#if defined(__HIP__) || defined(__CUDACC__)
#define CW_DEVICE __device__ inline __attribute__((always_inline))
#define CW_HOST_DEVICE __host__ __device__ inline __attribute__((always_inline))
#define CW_UNROLL _Pragma("unroll")
#define CW_NO_UNROLL _Pragma("unroll 1")
#define CW_INLINE_LAMBDA __attribute__((always_inline))
#else
// The emulator gains nothing from unrolling or forced inlining, and would take much longer to build.
#define CW_DEVICE inline
#define CW_HOST_DEVICE inline
#define CW_UNROLL
#define CW_NO_UNROLL
#define CW_INLINE_LAMBDA
#endif

#if defined(__HIP_DEVICE_COMPILE__) || defined(__CUDA_ARCH__)
#define CW_DEVICE_PASS 1
#else
#define CW_DEVICE_PASS 0
#endif

namespace cw {

// Ends one of several branches that differ only in the registers that they read. Without it the compiler merges them
// into one that indexes the registers at run time, which moves them all to memory.
template <int Branch>
CW_DEVICE void keep_apart() {
#if CW_DEVICE_PASS
    asm volatile("// branch %0" ::"n"(Branch));
#endif
}

// The same 32-bit value, which the compiler can no longer see through. What is computed from it is then not hoisted
// out of a loop, where it would hold registers, and what it was computed from is not put off until later.
template <class T>
CW_DEVICE T opaque(T value) {
    static_assert(sizeof(T) == 4);
#if defined(__HIP_DEVICE_COMPILE__)
    asm volatile("" : "+v"(value));
#elif defined(__CUDA_ARCH__)
    if constexpr (std::is_integral_v<T>) asm volatile("" : "+r"(value));
#endif
    return value;
}

} // namespace cw
