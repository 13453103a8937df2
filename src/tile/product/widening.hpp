// Codes become 16-bit values, for an instruction that cannot multiply them as they are.
#pragma once

#include "platform/numbers/float8_instructions.hpp"
#include "platform/numbers/pair_instructions.hpp"
#include "tile/product/coded_view.hpp"

namespace cw {

// 4-bit codes are worked on as pairs of T, with a word of constants for each block.
template <class T, bool IsFloat>
struct Nibbles {
    static constexpr bool is_f16 = std::is_same_v<T, Half>;

    // An integer goes into the low bits of a number to which it then adds its own value. An fp4 goes into T's lowest
    // exponents, where its subnormals are T's own.
    static CW_DEVICE uint32_t constants(float scale, float zero_point) {
        return pack_pair<T>(scale, IsFloat ? (is_f16 ? 0x1p14F : 0x1p126F) : -(is_f16 ? 1024 : 128) - zero_point);
    }

    // Of one nibble of each half of `codes`.
    static CW_DEVICE uint32_t widen(uint32_t codes, uint32_t constants, int nibble = 0) {
        if constexpr (IsFloat) {
            return shift_and_scale<T, true>(lowered(codes, nibble), constants);
        } else {
            return shift_and_scale<T>(mask_and_set(codes >> 4 * nibble, mask, is_f16 ? 0x64006400U : 0x43004300U),
                                      constants);
        }
    }

    // An fp4's scale can take in the other constant if it is under 4, as those of weights are. That spares a product.
    static CW_DEVICE bool folds(uint32_t constants) { return (constants & 0x7FFFU) < (is_f16 ? 0x4400U : 0x4080U); }
    static CW_DEVICE uint32_t folded(uint32_t constants) { return shift_and_scale<T, true>(one_in_each, constants); }

    static CW_DEVICE uint32_t widen_folded(uint32_t codes, uint32_t factors, int nibble) {
        return multiply_pairs<T>(lowered(codes, nibble), factors);
    }

  private:
    static constexpr uint32_t mask = 0x000F000FU;
    static constexpr uint32_t one_in_each = is_f16 ? 0x3C003C00U : 0x3F803F80U;

    // Two copies of a code, one for its magnitude and one for its sign. In bf16 a product makes both.
    static CW_DEVICE uint32_t lowered(uint32_t codes, int nibble) {
        const int shift = nibble % 2 * 4;
        const uint32_t two = codes >> nibble / 2 * 8 & mask << shift;
        return is_f16 ? (two << (9 - shift) | two << (12 - shift)) & 0x8E008E00U
                      : two * (0x1040U >> shift) & 0x81C081C0U;
    }
};

template <class T, class Visit>
CW_DEVICE void with_nibbles(cw_packing packing, const Visit& visit) {
    packing == CW_PACKING_E2M1 ? visit(Nibbles<T, true>{}) : visit(Nibbles<T, false>{});
}

// 8-bit codes go through f32, whose range a small scale needs. Calls `visit` with what turns a word of them, its scale
// and its zero point into two pairs.
template <class T, class Visit>
CW_DEVICE void with_bytes(cw_dtype dtype, const Visit& visit) {
    const auto scaled = [](const Vector<float, 4>& values, float scale) CW_INLINE_LAMBDA {
        const float factor = chip_has<feature::bf16_conversions>() || scale == scale ? scale : NAN; // see round_pair
        return Words2{round_pair<T>(values[0] * factor, values[1] * factor),
                      round_pair<T>(values[2] * factor, values[3] * factor)};
    };
    if (dtype != CW_I8) {
        return with_float8_decoder(dtype, [&](const auto& decode) CW_INLINE_LAMBDA {
            visit([&](uint32_t codes, float scale, float /*zero_point*/)
                      CW_INLINE_LAMBDA { return scaled(decode(codes), scale); });
        });
    }
    visit([&](uint32_t codes, float scale, float zero_point) CW_INLINE_LAMBDA {
        // A byte in the low bits of 2^23 adds its own value to that.
        constexpr uint32_t carrier = 0x4B000000U;
        const uint32_t bytes = codes ^ 0x80808080U;
        const auto value = [&](uint32_t bits)
                               CW_INLINE_LAMBDA { return bit_cast<float>(bits) - (0x1p23F + 128 + zero_point); };
        return scaled({value(pick_bytes<0, 5, 6, 7>(bytes, carrier)), value(pick_bytes<1, 5, 6, 7>(bytes, carrier)),
                       value(pick_bytes<2, 5, 6, 7>(bytes, carrier)), value(pick_bytes<3, 5, 6, 7>(bytes, carrier))},
                      scale);
    });
}

// The order of k in a copy of A. Hopper widens B where ldmatrix has put its codes, and has A follow.
enum class KOrder : uint8_t { plain, nibbles, bytes };

constexpr int widened_run = 32;

CW_HOST_DEVICE constexpr int k_at(KOrder order, int position) {
    const int chunk = position / 8, element = position % 8;
    if (order == KOrder::nibbles) return element / 2 * 8 + element % 2 * 4 + chunk;
    return order == KOrder::bytes ? chunk / 2 * 16 + element / 2 * 4 + chunk % 2 * 2 + element % 2 : position;
}

// Writes a run of a line of A from `first` on, with zeros past its end: as it is if that is f16, and else as bf16.
CW_DEVICE void write_widened_run(const LineFormat& format, const CodedLine& line, int64_t first, KOrder order,
                                 uint16_t* destination) {
    using Run = Vector<uint16_t, widened_run>;
    if (!is_code(format.dtype) && line.k_stride == 2 && is_aligned(line.data, chunk_bytes) &&
        first + widened_run <= format.values) {
        const auto words = load_constant<Vector<uint32_t, widened_run / 2>>(line.data + 2 * first);
        const auto write = [&](KOrder known) CW_INLINE_LAMBDA {
            Vector<uint32_t, widened_run / 2> ordered;
            CW_UNROLL
            for (int word = 0; word < widened_run / 2; ++word) {
                const int low = k_at(known, 2 * word), high = k_at(known, 2 * word + 1);
                ordered[word] = low % 2 != high % 2 ? words[low / 2]
                                : low % 2 == 0      ? pick_bytes<0, 1, 4, 5>(words[low / 2], words[high / 2])
                                                    : pick_bytes<2, 3, 6, 7>(words[low / 2], words[high / 2]);
            }
            store(destination, bit_cast<Run>(ordered));
        };
        if (order == KOrder::nibbles) return write(KOrder::nibbles);
        return order == KOrder::bytes ? write(KOrder::bytes) : write(KOrder::plain);
    }
    CW_NO_UNROLL
    for (int position = 0; position < widened_run; position += 2) {
        const auto value = [&](int64_t k) CW_INLINE_LAMBDA {
            return k < format.values ? line.at(format.dtype, format.coding, k) : 0;
        };
        const float low = value(first + k_at(order, position)), high = value(first + k_at(order, position + 1));
        store(destination + position,
              format.dtype == CW_F16 ? pack_pair<Half>(low, high) : pack_pair<BFloat16>(low, high));
    }
}

} // namespace cw
