#pragma once

namespace cw {

template <class T>
CW_DEVICE Floats4 mfma_16x16x16(Words2 a, Words2 b, Floats4 c) {
    if constexpr (std::is_same_v<T, Half>) {
        using Input = Registers<_Float16, 4>;
        return __builtin_amdgcn_mfma_f32_16x16x16f16(bit_cast<Input>(a), bit_cast<Input>(b), c, 0, 0, 0);
    } else {
        using Input = Registers<short, 4>;
        return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(bit_cast<Input>(a), bit_cast<Input>(b), c, 0, 0, 0);
    }
}

template <class T>
CW_DEVICE Floats16 mfma_32x32x8(Words2 a, Words2 b, Floats16 c) {
    if constexpr (std::is_same_v<T, Half>) {
        using Input = Registers<_Float16, 4>;
        return __builtin_amdgcn_mfma_f32_32x32x8f16(bit_cast<Input>(a), bit_cast<Input>(b), c, 0, 0, 0);
    } else {
        using Input = Registers<short, 4>;
        return __builtin_amdgcn_mfma_f32_32x32x8bf16_1k(bit_cast<Input>(a), bit_cast<Input>(b), c, 0, 0, 0);
    }
}

template <class T>
CW_DEVICE Floats4 mfma_16x16x4(T a, T b, Floats4 c) {
    return __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, c, 0, 0, 0);
}

template <class T>
CW_DEVICE Floats16 mfma_32x32x2(T a, T b, Floats16 c) {
    return __builtin_amdgcn_mfma_f32_32x32x2f32(a, b, c, 0, 0, 0);
}

template <int Priority>
CW_DEVICE void set_wave_priority() {
    __builtin_amdgcn_s_setprio(Priority);
}

template <class T>
CW_DEVICE Floats8 wmma_16x16x16(Words8 a, Words8 b, Floats8 c) {
    if constexpr (std::is_same_v<T, Half>) {
        using Input = Registers<_Float16, 16>;
        return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(bit_cast<Input>(a), bit_cast<Input>(b), c);
    } else {
        using Input = Registers<short, 16>;
        return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(bit_cast<Input>(a), bit_cast<Input>(b), c);
    }
}

} // namespace cw
