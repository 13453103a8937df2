#pragma once

namespace cw {

template <class A>
CW_DEVICE SumsOf<A, 4> byte_mfma_16x16x16(uint32_t a, uint32_t b, SumsOf<A, 4> c) {
    return __builtin_amdgcn_mfma_i32_16x16x16i8(static_cast<int>(a), static_cast<int>(b), c, 0, 0, 0);
}

namespace platform {

// AMD calls e4m3 fp8, and e5m2 bf8.
template <class T>
constexpr bool is_e4m3 = std::is_same_v<T, E4M3> || std::is_same_v<T, E4M3Fnuz>;

} // namespace platform

#define CW_BYTE_MFMA(shape)                                                                                            \
    const auto first = bit_cast<int64_t>(a);                                                                           \
    const auto second = bit_cast<int64_t>(b);                                                                          \
    if constexpr (std::is_same_v<A, int8_t>) {                                                                         \
        return __builtin_amdgcn_mfma_i32_##shape##_i8(first, second, c, 0, 0, 0);                                      \
    } else if constexpr (platform::is_e4m3<A> && platform::is_e4m3<B>) {                                               \
        return __builtin_amdgcn_mfma_f32_##shape##_fp8_fp8(first, second, c, 0, 0, 0);                                 \
    } else if constexpr (platform::is_e4m3<A>) {                                                                       \
        return __builtin_amdgcn_mfma_f32_##shape##_fp8_bf8(first, second, c, 0, 0, 0);                                 \
    } else if constexpr (platform::is_e4m3<B>) {                                                                       \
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

#if defined(__gfx950__)

template <class A>
CW_DEVICE SumsOf<A, 4> byte_mfma_16x16x64(Words4 a, Words4 b, SumsOf<A, 4> c) {
    using Input = Registers<int, 4>;
    return __builtin_amdgcn_mfma_i32_16x16x64_i8(bit_cast<Input>(a), bit_cast<Input>(b), c, 0, 0, 0);
}

template <class A, class B>
CW_DEVICE Floats16 byte_mfma_32x32x64(Words8 a, Words8 b, Floats16 c) {
    using Input = Registers<int, 8>;
    constexpr int format_a = platform::is_e4m3<A> ? 0 : 1, format_b = platform::is_e4m3<B> ? 0 : 1;
    constexpr int one = 0x7F7F7F7F; // as scales: each byte is an exponent with a bias of 127
    return __builtin_amdgcn_mfma_scale_f32_32x32x64_f8f6f4(bit_cast<Input>(a), bit_cast<Input>(b), c, format_a,
                                                           format_b, 0, one, 0, one);
}

template <class Codes>
CW_DEVICE Floats16 scaled_mfma_32x32x64(Words4 a, Words4 b, Floats16 c, uint32_t a_scale, uint32_t b_scale) {
    constexpr int format = 4;
    Registers<int, 8> first{}, second{}; // fp4 uses the first half
    CW_UNROLL
    for (int word = 0; word < 4; ++word) {
        first[word] = static_cast<int>(a[word]);
        second[word] = static_cast<int>(b[word]);
    }
    return __builtin_amdgcn_mfma_scale_f32_32x32x64_f8f6f4(first, second, c, format, format, 0,
                                                           static_cast<int>(a_scale), 0, static_cast<int>(b_scale));
}

#elif defined(__GFX12__)

template <class A, class B>
CW_DEVICE SumsOf<A, 8> byte_wmma_16x16x16(Words2 a, Words2 b, SumsOf<A, 8> c) {
    const auto first = bit_cast<Registers<int, 2>>(a), second = bit_cast<Registers<int, 2>>(b);
    if constexpr (std::is_same_v<A, int8_t>) {
        constexpr bool is_signed = true;
        constexpr bool clamps = false;
        return __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(is_signed, first, is_signed, second, c, clamps);
    } else if constexpr (platform::is_e4m3<A> && platform::is_e4m3<B>) {
        return __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12(first, second, c);
    } else if constexpr (platform::is_e4m3<A>) {
        return __builtin_amdgcn_wmma_f32_16x16x16_fp8_bf8_w32_gfx12(first, second, c);
    } else if constexpr (platform::is_e4m3<B>) {
        return __builtin_amdgcn_wmma_f32_16x16x16_bf8_fp8_w32_gfx12(first, second, c);
    } else {
        return __builtin_amdgcn_wmma_f32_16x16x16_bf8_bf8_w32_gfx12(first, second, c);
    }
}

#endif

} // namespace cw
