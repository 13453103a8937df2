// The scale of a block of a row, and fp4 codes.
#pragma once

#include <cmath>

#include "ops/quant/quantize_rows/problem.hpp"
#include "platform/numbers/float8_instructions.hpp"
#include "tile/wave.hpp"

namespace cw::quant {

// To nearest even, and saturating. The codes are evenly spaced below 2, below 4 and above.
CW_DEVICE uint32_t to_e2m1(const Vector<float, 8>& values) {
    uint32_t word = 0;
    CW_UNROLL
    for (int index = 0; index < 8; ++index) {
        const float size = fminf(fabsf(values[index]), 6);
        const float code = size < 2   ? fmaf(size, 2, 0x1p23F)
                           : size < 4 ? size + (0x1p23F + 2)
                                      : fmaf(size, 0.5F, 0x1p23F + 4);
        word |= ((bit_cast<uint32_t>(code) & 7U) | (bit_cast<uint32_t>(values[index]) >> 28 & 8U)) << 4 * index;
    }
    return word;
}

// Of an aligned group of 2 to 32 lanes.
template <int Mask = 1>
CW_DEVICE uint32_t largest_among(uint32_t bits, int lanes) {
    bits = larger(bits, shuffle_xor<Mask>(bits));
    if constexpr (Mask < 16) {
        if (2 * Mask < lanes) return largest_among<2 * Mask>(bits, lanes);
    }
    return bits;
}

// From the bits of a block's largest magnitude. Returns what turns its values into codes.
CW_DEVICE float settle_block_scale(const RowQuantisation& problem, int64_t row, int64_t column, uint32_t largest_bits,
                                   bool writes) {
    const auto largest = bit_cast<float>(largest_bits);
    const float limit = problem.largest_code();
    const bool is_finite = largest_bits < 0x7F800000U;
    const int64_t offset = row * problem.scale_stride + (column >> problem.block_shift) * problem.block_stride;
    const auto write_byte = [&](uint32_t byte) CW_INLINE_LAMBDA {
        if (writes) static_cast<uint8_t*>(problem.scales)[offset] = static_cast<uint8_t>(byte);
    };
    if (problem.scale_dtype == CW_F8_E4M3) {
        const Float8Format format = Float8Format::of(CW_F8_E4M3);
        const float global = problem.global_scale != nullptr ? load_constant<float>(problem.global_scale) : 1;
        const uint32_t code = format.encode(is_finite ? largest / (limit * global) : NAN);
        write_byte(code);
        return code == 0 ? 0 : 1 / (format.decode(code) * global);
    }

    // As for a whole row, an f32 scale stays a normal number.
    float scale = largest > 0 && largest < limit * 0x1p-126F ? 0x1p-126F : largest / limit;
    if (problem.power_of_two || problem.scale_dtype == CW_U8) {
        const auto exponent =
            static_cast<int>(problem.power_of_two ? (bit_cast<uint32_t>(scale) + 0x7FFFFFU) >> 23
                                                  : (largest_bits >> 23) + 127 - (bit_cast<uint32_t>(limit) >> 23));
        const auto byte = static_cast<uint32_t>(is_finite ? larger(exponent, 0) : 255);
        if (problem.scale_dtype == CW_U8) {
            write_byte(byte);
            return from_e8m0(254 - smaller(byte, 254U));
        }
        if (is_finite && scale != 0) scale = from_e8m0(byte);
    }
    if (writes) static_cast<float*>(problem.scales)[offset] = scale;
    return scale > 0 ? 1 / scale : 0;
}

} // namespace cw::quant
