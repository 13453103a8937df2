// Hopper's warpgroup matrix instruction. PTX wants every accumulator register spelled out, hence the macros.
#pragma once

#include "platform/nvidia/hopper_instructions.hpp"

namespace cw {

// Before the first wgmma, and again after ordinary code has touched its registers.
CW_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

CW_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PendingGroups>
CW_DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PendingGroups) : "memory");
}

// Keeps the compiler from moving a use of the sums above the wait that completes them.
template <int Count>
CW_DEVICE void pin_registers(float (&sums)[Count]) {
    CW_UNROLL
    for (int index = 0; index < Count; ++index) asm volatile("" : "+f"(sums[index])::"memory");
}

// An operand of 128-byte swizzled rows. Groups of eight rows lie 1024 bytes apart; an operand that is not k-major
// and is wider than one row continues `panel_bytes` further on.
CW_DEVICE uint64_t wgmma_descriptor(const void* shared, uint32_t panel_bytes) {
    constexpr uint64_t swizzle_128_bytes = uint64_t{1} << 62;
    constexpr uint64_t group_stride = uint64_t{1024 >> 4} << 32;
    return swizzle_128_bytes | group_stride | (panel_bytes >> 4) << 16 |
           (platform::shared_address(shared) & 0x3FFFFU) >> 4;
}

#define CW_NAMES_32                                                                                                    \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "                                           \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define CW_NAMES_64                                                                                                    \
    CW_NAMES_32 ", "                                                                                                   \
                "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "                     \
                "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define CW_NAMES_128                                                                                                   \
    CW_NAMES_64 ", "                                                                                                   \
                "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "                     \
                "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "                     \
                "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "         \
                "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define CW_SUMS_4(at) "+f"(sums[at]), "+f"(sums[(at) + 1]), "+f"(sums[(at) + 2]), "+f"(sums[(at) + 3])
#define CW_SUMS_16(at) CW_SUMS_4(at), CW_SUMS_4((at) + 4), CW_SUMS_4((at) + 8), CW_SUMS_4((at) + 12)
#define CW_SUMS_32(at) CW_SUMS_16(at), CW_SUMS_16((at) + 16)
#define CW_SUMS_64(at) CW_SUMS_32(at), CW_SUMS_32((at) + 32)
#define CW_SUMS_128(at) CW_SUMS_64(at), CW_SUMS_64((at) + 64)

#define CW_WGMMA(n, count, type, descriptors, flag, transposes)                                                        \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " flag ", 0;\n"                                                 \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" CW_NAMES_##count                 \
                 "}, " descriptors ", keep, 1, 1, " transposes "; }"                                                   \
                 : CW_SUMS_##count(0)                                                                                  \
                 : "l"(a), "l"(b), "r"(int{accumulate}), "n"(int{TransposeA}), "n"(int{TransposeB}))
#define CW_WGMMA_OF_WIDTH(n, count, ...)                                                                               \
    if constexpr (N == n && std::is_same_v<T, Half>) CW_WGMMA(n, count, "f16", __VA_ARGS__);                           \
    if constexpr (N == n && std::is_same_v<T, BFloat16>) CW_WGMMA(n, count, "bf16", __VA_ARGS__)

// sums = a b, plus sums if `accumulate`. Both operands are descriptors; a transposed one is not k-major.
template <class T, int N, bool TransposeA, bool TransposeB>
CW_DEVICE void wgmma_64xNx16(float (&sums)[N / 2], uint64_t a, uint64_t b, bool accumulate) {
    static_assert(N == 64 || N == 128 || N == 256);
    CW_WGMMA_OF_WIDTH(64, 32, "%32, %33", "%34", "%35, %36");
    CW_WGMMA_OF_WIDTH(128, 64, "%64, %65", "%66", "%67, %68");
    CW_WGMMA_OF_WIDTH(256, 128, "%128, %129", "%130", "%131, %132");
}

} // namespace cw
