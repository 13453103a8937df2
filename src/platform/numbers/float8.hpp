// The 8-bit floating-point formats. A format is a value, so that one kernel can serve all four.
#pragma once

#include "crosswave/core.h"
#include "platform/numbers/number.hpp"

namespace cw {

constexpr bool is_float8(cw_dtype dtype) { return dtype >= CW_F8_E4M3 && dtype <= CW_F8_E5M2_FNUZ; }

// Both conversions move a code into a float's low exponents, where its subnormals are the float's own.
struct Float8Format {
    static constexpr uint32_t no_code = 0x100;

    int shift;  // from a code's mantissa to a float's
    float unit; // 2^(127 - bias)
    float inverse_unit;
    float largest;
    uint32_t largest_code; // magnitudes above it are infinity or NaN
    uint32_t infinity_code;
    uint32_t lone_nan_code; // FNUZ has NaN in place of minus zero

    static CW_HOST_DEVICE constexpr Float8Format of(cw_dtype dtype) {
        switch (dtype) {
        case CW_F8_E4M3: return {20, 0x1p120F, 0x1p-120F, 448, 0x7E, 0x7E, no_code};
        case CW_F8_E5M2: return {21, 0x1p112F, 0x1p-112F, 57344, 0x7B, 0x7C, no_code};
        case CW_F8_E4M3_FNUZ: return {20, 0x1p119F, 0x1p-119F, 240, 0x7F, 0x7F, 0x80};
        default: return {21, 0x1p111F, 0x1p-111F, 57344, 0x7F, 0x7F, 0x80};
        }
    }

    // Exact, and a bf16 too: the low half of the result is zero.
    [[nodiscard]] CW_HOST_DEVICE float decode(uint32_t code) const {
        const uint32_t magnitude = code & 0x7FU;
        const uint32_t moved = magnitude << shift | (code & 0x80U) << 24;
        const float value = bit_cast<float>(magnitude > largest_code ? moved | 0x7F800000U : moved) * unit;
        return code == lone_nan_code ? bit_cast<float>(0x7FC00000U) : value;
    }

    // To nearest even. Finite values saturate, and so does infinity in a format that has none.
    [[nodiscard]] CW_HOST_DEVICE uint32_t encode(float value) const {
        const uint32_t sign = bit_cast<uint32_t>(value) >> 24 & 0x80U;
        const uint32_t size_bits = bit_cast<uint32_t>(value) & 0x7FFFFFFFU;
        const float size = bit_cast<float>(size_bits) < largest ? bit_cast<float>(size_bits) : largest;
        // Adding a number whose last place is the code's lets the adder round.
        const uint32_t least_exponent = bit_cast<uint32_t>(0x1p-126F * unit);
        const uint32_t exponent = bit_cast<uint32_t>(size) & 0x7F800000U;
        const auto rounder = bit_cast<float>((exponent > least_exponent ? exponent : least_exponent) + (shift << 23));
        uint32_t magnitude = bit_cast<uint32_t>((size + rounder - rounder) * inverse_unit) >> shift;
        if (size_bits == 0x7F800000U) magnitude = infinity_code;
        if (size_bits > 0x7F800000U) return lone_nan_code != no_code ? lone_nan_code : 0x7FU;
        return (magnitude | sign) == lone_nan_code ? 0 : magnitude | sign;
    }
};

// As types, for the matrix instructions.
template <cw_dtype Dtype>
struct Float8 {
    static constexpr cw_dtype dtype = Dtype;
    uint8_t bits;
};

using E4M3 = Float8<CW_F8_E4M3>;
using E5M2 = Float8<CW_F8_E5M2>;
using E4M3Fnuz = Float8<CW_F8_E4M3_FNUZ>;
using E5M2Fnuz = Float8<CW_F8_E5M2_FNUZ>;

template <cw_dtype Dtype>
CW_HOST_DEVICE float to_float(Float8<Dtype> value) {
    return Float8Format::of(Dtype).decode(value.bits);
}

// A scale that is only an exponent. Its least, 2^-127, is subnormal, and all ones are NaN.
CW_HOST_DEVICE float from_e8m0(uint32_t byte) {
    return bit_cast<float>(byte << 23 | (((byte + 1) & 0xFEU) == 0 ? 0x400000U : 0));
}

CW_HOST_DEVICE float from_e2m1(uint32_t nibble) {
    return bit_cast<float>((nibble & 7U) << 22 | (nibble & 8U) << 28) * 0x1p126F;
}

// Bytes of codes, for the matrix instructions that multiply each block of k by a scale.
template <int Bits, int Block, cw_dtype ScaleDtype>
struct ScaledCodes {
    static constexpr cw_dtype dtype = Bits == 8 ? CW_F8_E4M3 : CW_U8;
    static constexpr cw_dtype scale_dtype = ScaleDtype;
    static constexpr int code_bits = Bits, block = Block;
    uint8_t bits;
};

using MxFp8 = ScaledCodes<8, 32, CW_U8>;
using MxFp4 = ScaledCodes<4, 32, CW_U8>;
using NvFp4 = ScaledCodes<4, 16, CW_F8_E4M3>;

} // namespace cw
