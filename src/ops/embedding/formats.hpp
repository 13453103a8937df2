// The sizes of FBGEMM's row formats, and its FP8, which has no infinity or NaN and so matches no hardware type.
#pragma once

#include <cmath>

#include "crosswave/embedding.h"
#include "platform/numbers/vector.hpp"
#include "tile/arithmetic.hpp"

namespace cw::embedding {

// These keep a row's bytes, with its padding, within an int.
constexpr int64_t most_columns = int64_t{1} << 28;
constexpr int most_row_alignment = 1 << 20;

// 0 for an unknown type.
CW_HOST_DEVICE constexpr int element_bits(cw_row_type type) {
    constexpr uint64_t byte_for_each_type = 0x08'00'02'04'08'10'20;
    return static_cast<uint32_t>(type) <= CW_ROW_FP8 ? static_cast<int>(byte_for_each_type >> 8 * type & 0xFFU) : 0;
}

CW_HOST_DEVICE constexpr int header_bytes(cw_row_type type) {
    return type >= CW_ROW_INT8 && type <= CW_ROW_INT2 ? 4 : 0;
}

// Without padding.
CW_HOST_DEVICE constexpr int row_bytes(cw_row_type type, int dimension) {
    return header_bytes(type) + static_cast<int>((int64_t{dimension} * element_bits(type) + 7) >> 3);
}

// What rows must be aligned to for wide accesses. The header leaves an integer row's codes aligned to a word at best.
CW_HOST_DEVICE constexpr int wide_alignment(cw_row_type type) {
    return header_bytes(type) != 0 ? 4 : type == CW_ROW_FP8 ? 8 : chunk_bytes;
}

template <cw_row_type Type>
using RowType = std::integral_constant<cw_row_type, Type>;

// Calls `visit` with a known type as a constant.
template <class Visit>
CW_DEVICE void with_row_type(cw_row_type type, const Visit& visit) {
    if (type == CW_ROW_INT4) return visit(RowType<CW_ROW_INT4>{});
    if (type == CW_ROW_INT8) return visit(RowType<CW_ROW_INT8>{});
    if (type == CW_ROW_FP16) return visit(RowType<CW_ROW_FP16>{});
    if (type == CW_ROW_INT2) return visit(RowType<CW_ROW_INT2>{});
    if (type == CW_ROW_FP8) return visit(RowType<CW_ROW_FP8>{});
    visit(RowType<CW_ROW_FP32>{});
}

CW_HOST_DEVICE float power_of_two(int exponent) { return bit_cast<float>((exponent + 127) << 23); }

struct Fp8Format {
    int exponent_bits;
    int bias;

    // Moved to where an f32 keeps its fields, a code is off by a power of two, and so is a subnormal one.
    int shift;
    uint32_t mask;
    float scale;

    static Fp8Format make(int exponent_bits, int bias) {
        return {exponent_bits, bias, 8 - exponent_bits, 0x80000000U | 0x7FU << (16 + exponent_bits),
                power_of_two(127 - bias)};
    }

    // The code is the top byte.
    [[nodiscard]] CW_HOST_DEVICE float decode(uint32_t top_byte) const {
        return bit_cast<float>(static_cast<uint32_t>(static_cast<int32_t>(top_byte) >> shift) & mask) * scale;
    }

    [[nodiscard]] CW_HOST_DEVICE float largest() const { return decode(0x7F000000U); }

    // To nearest even. `limit` is at most the largest value; NaN becomes it too.
    [[nodiscard]] CW_DEVICE uint32_t encode(float value, float limit) const {
        const uint32_t sign = bit_cast<uint32_t>(value) >> 24 & 0x80U;
        const float magnitude = fminf(fabsf(value), limit);
        const int dropped = 16 + exponent_bits;
        if (magnitude < power_of_two(1 - bias)) {
            return sign | static_cast<uint32_t>(rintf(magnitude * power_of_two(bias + 6 - exponent_bits)));
        }
        const uint32_t bits = bit_cast<uint32_t>(magnitude) - (static_cast<uint32_t>(127 - bias) << 23);
        return sign | (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1U)) >> dropped;
    }
};

} // namespace cw::embedding
