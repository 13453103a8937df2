#pragma once

namespace cw {

template <class A>
CW_DEVICE SumsOf<A, 4> byte_mfma_16x16x16(uint32_t a, uint32_t b, SumsOf<A, 4> c) {
    return __builtin_amdgcn_mfma_i32_16x16x16i8(static_cast<int>(a), static_cast<int>(b), c, 0, 0, 0);
}

// AMD calls e4m3 fp8, and e5m2 bf8.
#define CW_BYTE_MFMA(shape)                                                                                            \
    const auto first = bit_cast<int64_t>(a);                                                                           \
    const auto second = bit_cast<int64_t>(b);                                                                          \
    if constexpr (std::is_same_v<A, int8_t>) {                                                                         \
        return __builtin_amdgcn_mfma_i32_##shape##_i8(first, second, c, 0, 0, 0);                                      \
    } else if constexpr (std::is_same_v<A, E4M3Fnuz> && std::is_same_v<B, E4M3Fnuz>) {                                 \
        return __builtin_amdgcn_mfma_f32_##shape##_fp8_fp8(first, second, c, 0, 0, 0);                                 \
    } else if constexpr (std::is_same_v<A, E4M3Fnuz>) {                                                                \
        return __builtin_amdgcn_mfma_f32_##shape##_fp8_bf8(first, second, c, 0, 0, 0);                                 \
    } else if constexpr (std::is_same_v<B, E4M3Fnuz>) {                                                                \
        return __builtin_amdgcn_mfma_f32_##shape##_bf8_fp8(first, second, c, 0, 0, 0);                                 \
    } else {                                                                                                           \
        return __builtin_amdgcn_mfma_f32_##shape##_bf8_bf8(first, second, c, 0, 0, 0);                                 \
    }

template <class A, class B>
CW_DEVICE SumsOf<A, 4> byte_mfma_16x16x32(Words2 a, Words2 b, SumsOf<A, 4> c) {
    CW_BYTE_MFMA(16x16x32)
}

template <class A, class B>
CW_DEVICE SumsOf<A, 16> byte_mfma_32x32x16(Words2 a, Words2 b, SumsOf<A, 16> c) {
    CW_BYTE_MFMA(32x32x16)
}

#undef CW_BYTE_MFMA

template <class A>
CW_DEVICE SumsOf<A, 8> byte_wmma_16x16x16(Words4 a, Words4 b, SumsOf<A, 8> c) {
    using Input = Registers<int, 4>;
    constexpr bool is_signed = true;
    constexpr bool clamps = false;
    return __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(is_signed, bit_cast<Input>(a), is_signed, bit_cast<Input>(b), c,
                                                      clamps);
}

} // namespace cw
