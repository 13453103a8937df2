// A lane's piece of a stored row: read first and decoded later, so that many can be in flight.
#pragma once

#include "ops/embedding/formats.hpp"
#include "ops/embedding/group.hpp"
#include "platform/device/global_address.hpp"

namespace cw::embedding {

// The rows' biases are the same for every column, so they are added up apart.
struct Sums {
    LaneValues columns;
    float bias;

    // From -0, the sum of one term is that term even if it is -0.
    static CW_DEVICE Sums from(float zero) {
        Sums sums;
        sums.bias = zero;
        CW_UNROLL
        for (RunValues& run : sums.columns.runs) {
            CW_UNROLL
            for (float& sum : run.values) sum = zero;
        }
        return sums;
    }

    [[nodiscard]] CW_DEVICE LaneValues total(float factor) const {
        LaneValues totals = columns;
        CW_UNROLL
        for (RunValues& run : totals.runs) {
            CW_UNROLL
            for (float& sum : run.values) sum = fmaf(sum, factor, bias * factor);
        }
        return totals;
    }
};

struct RowFormat {
    cw_row_type type;
    int bytes; // without padding
    bool wide; // every row has its type's wide_alignment, and is padded to it
};

template <cw_row_type Type, bool Wide>
struct RowPiece {
    static constexpr int bits = element_bits(Type);
    static constexpr int run_bytes = bits * run_columns / 8;
    static constexpr int run_words = divide_up(run_bytes, 4);
    static constexpr int access_bytes = Wide ? smaller(run_bytes, wide_alignment(Type)) : 1;
    static constexpr int registers = lane_runs * run_words + header_bytes(Type) / 4;

    uint32_t header = 0;
    uint32_t words[lane_runs][run_words] = {};

    // Accesses past the row's end repeat its last one, into columns that nobody keeps.
    CW_DEVICE void read(uintptr_t row, int bytes, LaneRuns runs) {
        const auto last = static_cast<uint32_t>((bytes - 1) & -access_bytes);
        const auto address = [&](int run, int byte) CW_INLINE_LAMBDA {
            return row + smaller<uint32_t>(header_bytes(Type) + runs[run] * run_bytes + byte, last);
        };
        if constexpr (Wide) {
            read_wide(row, address);
        } else {
            read_bytes(row, address);
        }
    }

    CW_DEVICE void add_to(Sums& sums, float weight, const Fp8Format& fp8) const {
        if constexpr (header_bytes(Type) != 0) {
            const Vector<float, 2> scale_and_bias = unpack_pair<Half>(header);
            sums.bias += scale_and_bias[1] * weight;
            weight *= scale_and_bias[0];
        }
        CW_UNROLL
        for (int run = 0; run < lane_runs; ++run) {
            CW_UNROLL
            for (int column = 0; column < run_columns; ++column) {
                float& sum = sums.columns.runs[run][column];
                const uint32_t word = words[run][column * bits / 32];
                const int position = column * bits % 32;
                if constexpr (Type == CW_ROW_FP32) {
                    sum += bit_cast<float>(word) * weight;
                } else if constexpr (Type == CW_ROW_FP16) {
                    sum += unpack_pair<Half>(word)[position / 16] * weight;
                } else if constexpr (Type == CW_ROW_FP8) {
                    sum += fp8.decode(word << (24 - position)) * weight;
                } else {
                    sum += scaled_code(word, position) * (weight * (0x1p24F / static_cast<float>(1 << position % 8)));
                }
            }
        }
    }

  private:
    template <class Address>
    CW_DEVICE void read_wide(uintptr_t row, const Address& address) {
        if constexpr (header_bytes(Type) != 0) header = load_global<uint32_t>(row);
        CW_UNROLL
        for (int run = 0; run < lane_runs; ++run) {
            if constexpr (access_bytes == 2) {
                words[run][0] = load_global<uint16_t>(address(run, 0));
            } else {
                CW_UNROLL
                for (int byte = 0; byte < run_bytes; byte += access_bytes) {
                    const auto loaded = load_global<Vector<uint32_t, access_bytes / 4>>(address(run, byte));
                    CW_UNROLL
                    for (int word = 0; word < access_bytes / 4; ++word) words[run][byte / 4 + word] = loaded[word];
                }
            }
        }
    }

    // Unrolled, this would take a register for every byte. Rolled, it cannot index the words, so it shifts them along.
    template <class Address>
    CW_DEVICE void read_bytes(uintptr_t row, const Address& address) {
        if constexpr (header_bytes(Type) != 0) {
            CW_UNROLL
            for (int byte = 0; byte < 4; ++byte) header |= uint32_t{load_global<uint8_t>(row + byte)} << 8 * byte;
        }
        CW_NO_UNROLL
        for (int first = 0; first < run_bytes; first += 4) {
            CW_UNROLL
            for (int run = 0; run < lane_runs; ++run) {
                uint32_t joined = 0;
                CW_UNROLL
                for (int byte = 0; byte < smaller(run_bytes, 4); ++byte) {
                    joined |= uint32_t{load_global<uint8_t>(address(run, first + byte))} << 8 * byte;
                }
                CW_UNROLL
                for (int word = 1; word < run_words; ++word) words[run][word - 1] = words[run][word];
                words[run][run_words - 1] = joined;
            }
        }
    }

    // Masked in place, two codes are two subnormal halves: code 2^(position % 8 - 24). That costs half an instruction
    // a code, and widening a half is cheaper than converting an integer.
    static CW_DEVICE float scaled_code(uint32_t word, int position) {
        if constexpr (bits == 2) { // a run is 16 bits: put a byte in each half
            word = pick_bytes<0, 4, 1, 4>(word, 0);
            position += position & 8;
        }
        const uint32_t mask = ((1U << bits) - 1) * 0x10001U << position % 8;
        return unpack_pair<Half>(word >> (position & 8) & mask)[position / 16];
    }
};

// Calls `visit` with an empty piece of the format's kind.
template <bool KnownWide = false, class Visit>
CW_DEVICE void with_row_piece(RowFormat format, const Visit& visit) {
    if (KnownWide || format.wide) {
        with_row_type(format.type, [&]<class Type>(Type) CW_INLINE_LAMBDA { visit(RowPiece<Type::value, true>{}); });
    } else if constexpr (!KnownWide) {
        with_row_type(format.type, [&]<class Type>(Type) CW_INLINE_LAMBDA { visit(RowPiece<Type::value, false>{}); });
    }
}

// Zeros for the address 0.
CW_DEVICE LaneValues decode_row(uintptr_t row, RowFormat format, const Fp8Format& fp8, LaneRuns runs) {
    if (row == 0) return {};
    Sums sums = Sums::from(-0.0F);
    with_row_piece(format, [&](auto piece) CW_INLINE_LAMBDA {
        piece.read(row, opaque(format.bytes), {opaque(runs.first), runs.step});
        piece.add_to(sums, 1, fp8);
    });
    return sums.total(1);
}

} // namespace cw::embedding
