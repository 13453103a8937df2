// Four fp8 codes at a time, to and from floats: by the chip's instruction, where it has one for the format.
#pragma once

#include "platform/device/instructions.hpp"
#include "platform/numbers/float8.hpp"

namespace cw {

// The e4m3 that the chip converts, if any. The emulator takes the other way on every chip.
CW_DEVICE constexpr cw_dtype converted_float8() {
#if defined(__gfx942__)
    return CW_F8_E4M3_FNUZ;
#elif defined(__gfx950__) || defined(__GFX12__) || (defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890)
    return CW_F8_E4M3;
#else
    return CW_NONE;
#endif
}

struct ChipDecoder {
    CW_DEVICE Vector<float, 4> operator()([[maybe_unused]] uint32_t codes) const {
#if defined(__gfx942__) || defined(__gfx950__) || defined(__GFX12__)
        const auto low = __builtin_amdgcn_cvt_pk_f32_fp8(static_cast<int>(codes), false);
        const auto high = __builtin_amdgcn_cvt_pk_f32_fp8(static_cast<int>(codes), true);
        return {low[0], low[1], high[0], high[1]};
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
        uint32_t first, second;
        asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2;\n"
            "cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
            : "=r"(first), "=r"(second)
            : "r"(codes));
        const auto low = unpack_pair<Half>(first), high = unpack_pair<Half>(second);
        return {low[0], low[1], high[0], high[1]};
#else
        return {};
#endif
    }
};

// Float8Format::decode, with one test of the whole word for infinity and NaN.
struct FormatDecoder {
    Float8Format format;

    CW_DEVICE Vector<float, 4> operator()(uint32_t codes) const {
        constexpr uint32_t each = 0x01010101U, signs = 0x80808080U;
        const uint32_t magnitudes = codes & ~signs;
        const uint32_t rare = format.lone_nan_code == Float8Format::no_code
                                  ? magnitudes + (0x7FU - format.largest_code) * each
                                  : codes & ~(magnitudes + ~signs);
        Vector<float, 4> values;
        CW_UNROLL
        for (int index = 0; index < 4; ++index) {
            const int32_t spread = static_cast<int32_t>(codes << (24 - 8 * index)) >> (24 - format.shift);
            values[index] = bit_cast<float>(spread & (0x80000000U | 0x7FU << format.shift)) * format.unit;
        }
        if ((rare & signs) != 0) [[unlikely]] {
            CW_UNROLL
            for (int index = 0; index < 4; ++index) values[index] = format.decode(codes >> 8 * index & 0xFFU);
        }
        return values;
    }
};

// Calls `visit` with what turns a word of `dtype` into four floats.
template <class Visit>
CW_DEVICE void with_float8_decoder(cw_dtype dtype, const Visit& visit) {
    if (converted_float8() != CW_NONE && dtype == converted_float8()) return visit(ChipDecoder{});
    visit(FormatDecoder{Float8Format::of(dtype)});
}

// As Float8Format::encode.
template <int Count>
CW_DEVICE Vector<uint32_t, Count / 4> encode_float8(cw_dtype dtype, const Vector<float, Count>& values) {
    Vector<uint32_t, Count / 4> words{};
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
    if (dtype == CW_F8_E4M3) {
        CW_UNROLL
        for (int first = 0; first < Count; first += 4) {
            asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\n"
                "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
                : "=r"(words[first / 4])
                : "f"(values[first]), "f"(values[first + 1]), "f"(values[first + 2]), "f"(values[first + 3]));
        }
        return words;
    }
#endif
    const Float8Format format = Float8Format::of(dtype);
    CW_UNROLL
    for (int index = 0; index < Count; ++index) words[index / 4] |= format.encode(values[index]) << index % 4 * 8;
    return words;
}

// Two values that T holds exactly.
template <class T>
CW_DEVICE uint32_t pack_exact_pair(float low, float high) {
    if constexpr (std::is_same_v<T, BFloat16>) {
        return pick_bytes<2, 3, 6, 7>(bit_cast<uint32_t>(low), bit_cast<uint32_t>(high));
    } else {
        return pack_pair<T>(low, high);
    }
}

} // namespace cw
