#pragma once

namespace cw {

template <class A, class B>
CW_DEVICE SumsOf<A, 4> byte_mma_16x8x32(Words4 a, Words2 b, SumsOf<A, 4> c) {
#define CW_MMA(types, sum, scales)                                                                                     \
    asm("mma.sync.aligned.m16n8k32.row.col." types                                                                     \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}" scales ";"                                   \
        : sum(c[0]), sum(c[1]), sum(c[2]), sum(c[3])                                                                   \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(ones))
#if defined(__CUDA_ARCH_FEAT_SM120_ALL) || (defined(__CUDA_ARCH_FAMILY_SPECIFIC__) && __CUDA_ARCH__ / 100 == 12)
// GeForce cards run the block-scaled form at twice the rate of the plain one.
#define CW_FP8_MMA(types)                                                                                              \
    CW_MMA("kind::mxf8f6f4.block_scale.scale_vec::1X.f32." types ".f32.ue8m0", "+f", ", %10, {0, 0}, %10, {0, 0}")
#else
#define CW_FP8_MMA(types) CW_MMA("f32." types ".f32", "+f", "")
#endif
    constexpr uint32_t ones = 0x7F7F7F7F; // as scales: each byte is an exponent with a bias of 127
    if constexpr (std::is_same_v<A, int8_t>) {
        CW_MMA("s32.s8.s8.s32", "+r", "");
    } else if constexpr (std::is_same_v<A, E4M3> && std::is_same_v<B, E4M3>) {
        CW_FP8_MMA("e4m3.e4m3");
    } else if constexpr (std::is_same_v<A, E4M3>) {
        CW_FP8_MMA("e4m3.e5m2");
    } else if constexpr (std::is_same_v<B, E4M3>) {
        CW_FP8_MMA("e5m2.e4m3");
    } else {
        CW_FP8_MMA("e5m2.e5m2");
    }
#undef CW_FP8_MMA
#undef CW_MMA
    return c;
}

template <class Codes>
CW_DEVICE Floats4 scaled_mma_16x8(Words4 a, Words2 b, Floats4 c, uint32_t a_scales, uint32_t b_scales) {
#define CW_SCALED_MMA(form)                                                                                            \
    asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}, "                   \
        "%10, {0, 0}, %11, {0, 0};"                                                                                    \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(a_scales), "r"(b_scales))
    if constexpr (std::is_same_v<Codes, MxFp8>) {
        CW_SCALED_MMA("m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e4m3.f32.ue8m0");
    } else if constexpr (std::is_same_v<Codes, MxFp4>) {
        CW_SCALED_MMA("m16n8k64.row.col.kind::mxf4.block_scale.scale_vec::2X.f32.e2m1.e2m1.f32.ue8m0");
    } else {
        CW_SCALED_MMA("m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3");
    }
#undef CW_SCALED_MMA
    return c;
}

} // namespace cw
