// wgmma for 8-bit inputs, which must both be k-major.
#pragma once

#include "platform/device/byte_matrix_instructions.hpp"
#include "platform/nvidia/wgmma_instructions.hpp"

namespace cw {

template <class Sum, int Count>
CW_DEVICE void pin_registers(Vector<Sum, Count>& sums) {
    if constexpr (std::is_same_v<Sum, float>) {
        pin_registers(sums.values);
    } else {
        CW_UNROLL
        for (int index = 0; index < Count; ++index) asm volatile("" : "+r"(sums[index])::"memory");
    }
}

#define CW_BYTE_WGMMA(n, count, types, as, signs, x0, x1, x2, x3, x4, x5, x6)                                          \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " x2 ", 0;\n"                                                   \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k32." types " {" CW_NAMES_##count "}, " x0 ", " x1            \
                                                                                           ", keep" signs "; }"        \
                 : CW_SUMS_##count(as, 0)                                                                              \
                 : "l"(a), "l"(b), "r"(int{accumulate}))

// sums = a b, plus sums if `accumulate`. The fp8 forms add with about 14 bits of precision.
template <class A, class B, int N>
CW_DEVICE void byte_wgmma(Vector<SumOf<A>, N / 2>& sums, uint64_t a, uint64_t b, bool accumulate) {
    if constexpr (std::is_same_v<A, int8_t>) {
        CW_FOR_WGMMA_WIDTH(CW_BYTE_WGMMA, "s32.s8.s8", "+r", "")
    } else if constexpr (std::is_same_v<A, E4M3> && std::is_same_v<B, E4M3>) {
        CW_FOR_WGMMA_WIDTH(CW_BYTE_WGMMA, "f32.e4m3.e4m3", "+f", ", 1, 1")
    } else if constexpr (std::is_same_v<A, E4M3>) {
        CW_FOR_WGMMA_WIDTH(CW_BYTE_WGMMA, "f32.e4m3.e5m2", "+f", ", 1, 1")
    } else if constexpr (std::is_same_v<B, E4M3>) {
        CW_FOR_WGMMA_WIDTH(CW_BYTE_WGMMA, "f32.e5m2.e4m3", "+f", ", 1, 1")
    } else {
        CW_FOR_WGMMA_WIDTH(CW_BYTE_WGMMA, "f32.e5m2.e5m2", "+f", ", 1, 1")
    }
}

} // namespace cw
