// The packed form of quantised weights: codes, then constants, then any order of the rows.
//
// Columns are padded to panels of 128, and k to a multiple of 128. A panel's codes lie step by step, 64 k at a time,
// and within a step by units of 16 columns. A unit is 128 octets: the eight codes that one lane turns into four
// registers, arranged so that a mask takes out each register's pair. The layouts differ only in which eight those are.
#pragma once

#include <cmath>

#include "platform/numbers/pair_instructions.hpp"
#include "tile/product/operand.hpp"

namespace cw {

constexpr int packed_version = 1;

enum class WeightLayout : int32_t {
    runs = 1,      // for MFMA, WMMA and FMA: eight neighbours along k
    fragments = 2, // a lane's part of a 16 x 16 operand of mma.sync or wgmma
};

constexpr WeightLayout layout_for(TargetSet chip) {
    return (chip & having<feature::mma>) != 0 ? WeightLayout::fragments : WeightLayout::runs;
}

constexpr int panel_columns = 128;
constexpr int unit_columns = 16;
constexpr int unit_octets = 128;
constexpr int packed_step = 64;
constexpr int depth_multiple = 128;
constexpr int step_octets = panel_columns / unit_columns * unit_octets;
constexpr int smallest_group = 32;

// A code's place in a unit. Slot 2 p + h is half h of register p.
struct CodePlace {
    int octet;
    int slot;
};

CW_HOST_DEVICE CodePlace place_of_code(WeightLayout layout, int column, int k) {
    if (layout == WeightLayout::runs) return {k / 8 * 16 + column, k % 8};
    return {k / 16 * 32 + column % 8 * 4 + k % 8 / 2, k % 16 / 8 * 4 + column / 8 * 2 + k % 2};
}

// In an octet of `bits` bytes. A register's two codes lie 16 bits apart in one word.
CW_HOST_DEVICE constexpr int bit_of_slot(int slot, int bits) {
    const int registers_a_word = 16 / bits;
    return slot / 2 / registers_a_word * 32 + slot / 2 % registers_a_word * bits + slot % 2 * 16;
}

// Among a group's constants for a panel. Columns 8 apart are neighbours, as one lane of mma.sync needs both.
CW_HOST_DEVICE constexpr int place_of_constants(int column) {
    return column / unit_columns * unit_columns + column % 8 * 2 + column % unit_columns / 8;
}

// A code in the low bits of this number, as an f16 or bf16, adds its own value to it. bf16 has no room for 8 bits.
CW_HOST_DEVICE constexpr int carrier_of(bool is_f16, int bits) { return is_f16 ? 1024 : (bits == 4 ? 128 : 0); }

// A group's constants are a word for each column: its scale, and above it -(carrier + zero point).
struct PackedWeights {
    char* codes;
    int64_t constants_offset;
    int64_t order_offset; // of an int32 for each packed k: its row, or -1
    int64_t k;
    int64_t n;
    int depth;       // packed, with padding
    int groups;      // likewise
    int group_shift; // from a packed k to its group
    int bits;
    WeightLayout layout;
    bool is_f16;
    bool reordered;

    [[nodiscard]] OperandFormat format() const { return {is_f16 ? CW_F16 : CW_BF16, bits}; }

    [[nodiscard]] CW_HOST_DEVICE char* step_at(int64_t panel, int step) const {
        return codes + (panel * (depth / packed_step) + step) * (step_octets * bits);
    }
    [[nodiscard]] CW_HOST_DEVICE uint32_t* constants_at(int64_t panel, int group) const {
        return reinterpret_cast<uint32_t*>(codes + constants_offset) + (panel * groups + group) * panel_columns;
    }
    [[nodiscard]] CW_HOST_DEVICE int32_t* order() const { return reinterpret_cast<int32_t*>(codes + order_offset); }

    // The row of the weights, and column of the activations, at a packed k; negative for padding.
    [[nodiscard]] CW_DEVICE int64_t row_at(int64_t position) const {
        const int64_t row = reordered ? order()[position] : position;
        return row < k ? row : -1;
    }

    [[nodiscard]] CW_DEVICE int code(int64_t column, int position) const {
        const auto in_panel = static_cast<int>(column % panel_columns);
        const CodePlace place = place_of_code(layout, in_panel % unit_columns, position % packed_step);
        const int bit =
            (in_panel / unit_columns * unit_octets + place.octet) * 8 * bits + bit_of_slot(place.slot, bits);
        const auto byte = static_cast<uint8_t>(step_at(column / panel_columns, position / packed_step)[bit / 8]);
        return byte >> bit % 8 & ((1 << bits) - 1);
    }

    struct Constants {
        float scale;
        float zero_point;
    };

    [[nodiscard]] CW_DEVICE Constants constants(int64_t column, int group) const {
        const uint32_t word =
            constants_at(column / panel_columns, group)[place_of_constants(static_cast<int>(column % panel_columns))];
        const auto pair = is_f16 ? unpack_pair<Half>(word) : unpack_pair<BFloat16>(word);
        return {pair[0], -pair[1] - static_cast<float>(carrier_of(is_f16, bits))};
    }

    [[nodiscard]] CW_DEVICE uint32_t word_of(Constants constants) const {
        const float shift = -constants.zero_point - static_cast<float>(carrier_of(is_f16, bits));
        return is_f16 ? pack_pair<Half>(constants.scale, shift) : pack_pair<BFloat16>(constants.scale, shift);
    }

    [[nodiscard]] CW_DEVICE float weight(int64_t column, int position) const {
        const auto [scale, zero_point] = constants(column, position >> group_shift);
        const float exact = (static_cast<float>(code(column, position)) - zero_point) * scale;
        return is_f16 ? to_float(from_float<Half>(exact)) : to_float(from_float<BFloat16>(exact));
    }
};

template <int Bits>
using Octet = Vector<uint32_t, Bits / 4>;

// Register `index` of an octet: the two weights that PackedWeights::weight gives.
template <class T, int Bits, WeightLayout Layout>
CW_DEVICE uint32_t dequantise(const Octet<Bits>& octet, int index, uint32_t constants) {
    constexpr bool is_f16 = std::is_same_v<T, Half>;
    constexpr bool in_fragments = Layout == WeightLayout::fragments;
    constexpr uint32_t mask = (1U << Bits) - 1;
    const int bit = bit_of_slot(2 * index, Bits);
    const uint32_t word = octet[bit / 32];
    if constexpr (is_f16 || (Bits == 4 && in_fragments)) {
        constexpr uint32_t carriers = is_f16 ? 0x64006400U : 0x43004300U;
        return shift_and_scale<T>(mask_and_set(word >> bit % 32, mask * 0x10001U, carriers), constants);
    } else {
        // Exact in f32. As whole bytes, the codes are taken out by the instruction that converts them.
        const auto pair = unpack_pair<T>(constants);
        const float start = (pair[1] + carrier_of(false, Bits)) * pair[0];
        const uint32_t masked = word >> bit % 8 & mask * 0x01010101U;
        const uint32_t bytes = (Bits == 4 ? opaque(masked) : masked) >> bit % 16 / 8 * 8;
        const float low = fmaf(static_cast<float>(bytes & 0xFFU), pair[0], start);
        const float high = fmaf(static_cast<float>(bytes >> 16 & 0xFFU), pair[0], start);
        return round_pair<T>(low, high);
    }
}

} // namespace cw
