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

#if defined(__gfx950__) // older compilers do not know these names

namespace platform {

template <class T>
CW_DEVICE auto eight_of(Words4 words) {
    return bit_cast<Registers<std::conditional_t<std::is_same_v<T, Half>, _Float16, __bf16>, 8>>(words);
}

} // namespace platform

template <class T>
CW_DEVICE Floats4 mfma_16x16x32(Words4 a, Words4 b, Floats4 c) {
    if constexpr (std::is_same_v<T, Half>) {
        return __builtin_amdgcn_mfma_f32_16x16x32_f16(platform::eight_of<T>(a), platform::eight_of<T>(b), c, 0, 0, 0);
    } else {
        return __builtin_amdgcn_mfma_f32_16x16x32_bf16(platform::eight_of<T>(a), platform::eight_of<T>(b), c, 0, 0, 0);
    }
}

template <class T>
CW_DEVICE Floats16 mfma_32x32x16(Words4 a, Words4 b, Floats16 c) {
    if constexpr (std::is_same_v<T, Half>) {
        return __builtin_amdgcn_mfma_f32_32x32x16_f16(platform::eight_of<T>(a), platform::eight_of<T>(b), c, 0, 0, 0);
    } else {
        return __builtin_amdgcn_mfma_f32_32x32x16_bf16(platform::eight_of<T>(a), platform::eight_of<T>(b), c, 0, 0, 0);
    }
}

// For `__restrict__` see load_beside_copies.
template <class T>
CW_DEVICE Words2 load_columns(const T* __restrict__ shared) {
    using Pointer = __attribute__((address_space(3))) Registers<short, 4>*;
    return bit_cast<Words2>(__builtin_amdgcn_ds_read_tr16_b64_v4i16((Pointer)shared));
}

#endif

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

#if defined(__GFX12__)

template <class T>
CW_DEVICE Floats8 wmma_16x16x16(Words4 a, Words4 b, Floats8 c) {
    if constexpr (std::is_same_v<T, Half>) {
        using Input = Registers<_Float16, 8>;
        return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(bit_cast<Input>(a), bit_cast<Input>(b), c);
    } else {
        using Input = Registers<short, 8>;
        return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(bit_cast<Input>(a), bit_cast<Input>(b), c);
    }
}

#endif

} // namespace cw
