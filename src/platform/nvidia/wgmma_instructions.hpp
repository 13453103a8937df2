// Hopper's warpgroup matrix instruction. PTX wants every accumulator register spelled out, hence the macros.
#pragma once

namespace cw {

CW_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

CW_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PendingGroups>
CW_DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PendingGroups) : "memory");
}

template <class Sum, int Count>
CW_DEVICE void pin_registers(Sum (&sums)[Count]) {
    CW_UNROLL
    for (int index = 0; index < Count; ++index) {
        if constexpr (std::is_same_v<Sum, float>) {
            asm volatile("" : "+f"(sums[index])::"memory");
        } else {
            asm volatile("" : "+r"(sums[index])::"memory");
        }
    }
}

#define CW_NAMES_4 "%0, %1, %2, %3"
#define CW_NAMES_8                                                                                                     \
    CW_NAMES_4 ", "                                                                                                    \
               "%4, %5, %6, %7"
#define CW_NAMES_16                                                                                                    \
    CW_NAMES_8 ", "                                                                                                    \
               "%8, %9, %10, %11, %12, %13, %14, %15"
#define CW_NAMES_32                                                                                                    \
    CW_NAMES_16 ", "                                                                                                   \
                "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define CW_NAMES_64                                                                                                    \
    CW_NAMES_32 ", "                                                                                                   \
                "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "                     \
                "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define CW_NAMES_96                                                                                                    \
    CW_NAMES_64 ", "                                                                                                   \
                "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "                     \
                "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define CW_NAMES_128                                                                                                   \
    CW_NAMES_96 ", "                                                                                                   \
                "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "         \
                "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define CW_SUMS_4(as, at) as(sums[at]), as(sums[(at) + 1]), as(sums[(at) + 2]), as(sums[(at) + 3])
#define CW_SUMS_8(as, at) CW_SUMS_4(as, at), CW_SUMS_4(as, (at) + 4)
#define CW_SUMS_16(as, at) CW_SUMS_8(as, at), CW_SUMS_8(as, (at) + 8)
#define CW_SUMS_32(as, at) CW_SUMS_16(as, at), CW_SUMS_16(as, (at) + 16)
#define CW_SUMS_64(as, at) CW_SUMS_32(as, at), CW_SUMS_32(as, (at) + 32)
#define CW_SUMS_96(as, at) CW_SUMS_64(as, at), CW_SUMS_32(as, (at) + 64)
#define CW_SUMS_128(as, at) CW_SUMS_64(as, at), CW_SUMS_64(as, (at) + 64)

// Expands `emit(n, count, ..., x0, ..., x6)` for the template parameter N: there are `count` sums, and x0 to x6
// name the operands that follow them.
#define CW_FOR_WGMMA_WIDTH(emit, ...)                                                                                  \
    static_assert(N == 192 || (N >= 8 && N <= 256 && (N & (N - 1)) == 0));                                             \
    if constexpr (N == 8) emit(8, 4, __VA_ARGS__, "%4", "%5", "%6", "%7", "%8", "%9", "%10");                          \
    if constexpr (N == 16) emit(16, 8, __VA_ARGS__, "%8", "%9", "%10", "%11", "%12", "%13", "%14");                    \
    if constexpr (N == 32) emit(32, 16, __VA_ARGS__, "%16", "%17", "%18", "%19", "%20", "%21", "%22");                 \
    if constexpr (N == 64) emit(64, 32, __VA_ARGS__, "%32", "%33", "%34", "%35", "%36", "%37", "%38");                 \
    if constexpr (N == 128) emit(128, 64, __VA_ARGS__, "%64", "%65", "%66", "%67", "%68", "%69", "%70");               \
    if constexpr (N == 192) emit(192, 96, __VA_ARGS__, "%96", "%97", "%98", "%99", "%100", "%101", "%102");            \
    if constexpr (N == 256) emit(256, 128, __VA_ARGS__, "%128", "%129", "%130", "%131", "%132", "%133", "%134");

#define CW_WGMMA_SHARED_A(n, count, type, x0, x1, x2, x3, x4, x5, x6)                                                  \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " x2 ", 0;\n"                                                   \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" CW_NAMES_##count                 \
                 "}, " x0 ", " x1 ", keep, 1, 1, " x3 ", " x4 "; }"                                                    \
                 : CW_SUMS_##count("+f", 0)                                                                            \
                 : "l"(a), "l"(b), "r"(int{accumulate}), "n"(int{TransposeA}), "n"(int{TransposeB}))

#define CW_WGMMA_REGISTER_A(n, count, type, x0, x1, x2, x3, x4, x5, x6)                                                \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " x5 ", 0;\n"                                                   \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" CW_NAMES_##count                 \
                 "}, {" x0 ", " x1 ", " x2 ", " x3 "}, " x4 ", keep, 1, 1, " x6 "; }"                                  \
                 : CW_SUMS_##count("+f", 0)                                                                            \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{accumulate}), "n"(int{TransposeB}))

#define CW_BYTE_WGMMA(n, count, types, as, signs, x0, x1, x2, x3, x4, x5, x6)                                          \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " x2 ", 0;\n"                                                   \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k32." types " {" CW_NAMES_##count "}, " x0 ", " x1            \
                                                                                           ", keep" signs "; }"        \
                 : CW_SUMS_##count(as, 0)                                                                              \
                 : "l"(a), "l"(b), "r"(int{accumulate}))

template <class A, class B, int N, bool TransposeA, bool TransposeB>
CW_DEVICE void wgmma(SumOf<A> (&sums)[N / 2], uint64_t a, uint64_t b, bool accumulate) {
    if constexpr (std::is_same_v<A, Half>) {
        CW_FOR_WGMMA_WIDTH(CW_WGMMA_SHARED_A, "f16")
    } else if constexpr (std::is_same_v<A, BFloat16>) {
        CW_FOR_WGMMA_WIDTH(CW_WGMMA_SHARED_A, "bf16")
    } else if constexpr (std::is_same_v<A, int8_t>) {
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

template <class T, int N, bool TransposeB>
CW_DEVICE void wgmma(float (&sums)[N / 2], const Words4& a, uint64_t b, bool accumulate) {
    if constexpr (std::is_same_v<T, Half>) {
        CW_FOR_WGMMA_WIDTH(CW_WGMMA_REGISTER_A, "f16")
    } else {
        CW_FOR_WGMMA_WIDTH(CW_WGMMA_REGISTER_A, "bf16")
    }
}

} // namespace cw
