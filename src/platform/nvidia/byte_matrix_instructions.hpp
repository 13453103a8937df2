#pragma once

namespace cw {

template <class A, class B>
CW_DEVICE SumsOf<A, 4> byte_mma_16x8x32(Words4 a, Words2 b, SumsOf<A, 4> c) {
#define CW_MMA(types, sum)                                                                                             \
    asm("mma.sync.aligned.m16n8k32.row.col." types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"  \
        : sum(c[0]), sum(c[1]), sum(c[2]), sum(c[3])                                                                   \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if constexpr (std::is_same_v<A, int8_t>) {
        CW_MMA("s32.s8.s8.s32", "+r");
    } else if constexpr (std::is_same_v<A, E4M3> && std::is_same_v<B, E4M3>) {
        CW_MMA("f32.e4m3.e4m3.f32", "+f");
    } else if constexpr (std::is_same_v<A, E4M3>) {
        CW_MMA("f32.e4m3.e5m2.f32", "+f");
    } else if constexpr (std::is_same_v<B, E4M3>) {
        CW_MMA("f32.e5m2.e4m3.f32", "+f");
    } else {
        CW_MMA("f32.e5m2.e5m2.f32", "+f");
    }
#undef CW_MMA
    return c;
}

} // namespace cw
