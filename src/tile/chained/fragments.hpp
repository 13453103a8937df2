// The one thing that differs between chips: how a wave multiplies a 16 x 16 fragment.
//
// A fragment's rows are the wave's own lines. They are the A side on NVIDIA and the B side on AMD, which on both makes
// a fragment of sums the own operand of the next product, so probabilities never leave the registers. A fragment has:
//   Sums, own(lane, element), other(lane, element)   a lane's part of the result, and where each element sits
//   lines, slot(element)                             how many own lines a lane touches, and which an element is on
//   run                                              how many of a lane's elements in turn are neighbours on a line
//   read_own, read_other                             operands from a tile whose rows run along the sum
//   read_across                                      the other operand from a tile whose rows are the sum's terms
//   read_packed<Transposed>                          a fragment of a tile, laid out as sums are
//   as_other                                         an own operand as the other one, or the reverse
//   write_own                                        an own operand to rows of global memory
//   multiply, to_operand, across_line
#pragma once

#include "tile/atoms/atoms.hpp"
#include "tile/floats.hpp"
#include "tile/wave.hpp"

namespace cw::chained {

constexpr int fragment_size = 16;

// Of a lane, in a row of `Count` fragments.
template <class Fragment, int Count, class Visit>
CW_DEVICE void for_each_element(const Visit& visit) {
    CW_UNROLL
    for (int column = 0; column < Count; ++column) {
        CW_UNROLL
        for (int element = 0; element < Fragment::per_lane; ++element) visit(column, element);
    }
}

template <class Fragment, bool Transposed, class Tile>
CW_DEVICE Vector<float, Fragment::per_lane> read_sums(Tile& tile, int first_own, int first_other) {
    return to_floats(Fragment::template read_packed<Transposed>(tile, first_own, first_other));
}

template <class T>
struct MmaFragment {
    using Atom = MmaAtom<T>;
    using Arch = Ampere;
    using Element = T;
    using Sums = Vector<float, 8>;
    using Own = Words4;
    using Other = Words4;
    static constexpr int per_lane = 8;
    static constexpr int lines = 2;
    static constexpr int run = 2;
    static constexpr int padding = 8; // elements after a tile's row, which spread its rows over the banks
    static constexpr bool reads_transposed = true;

    static CW_DEVICE constexpr int slot(int element) { return element / 2 % 2; }
    static CW_DEVICE constexpr int own(int lane, int element) { return Atom::d_index(lane, element % 4).row; }
    static CW_DEVICE constexpr int other(int lane, int element) {
        return Atom::d_index(lane, element % 4).column + element / 4 * 8;
    }

    template <class Tile>
    static CW_DEVICE Own read_own(Tile& tile, int row, int column) {
        return read_down<false>(tile, row, column);
    }
    template <class Tile>
    static CW_DEVICE Other read_other(Tile& tile, int row, int column) {
        return read_along<false>(tile, row, column);
    }
    template <class Tile>
    static CW_DEVICE Other read_across(Tile& tile, int first_term, int first_other) {
        return read_down<true>(tile, first_term, first_other);
    }
    template <bool Transposed, class Tile>
    static CW_DEVICE Vector<T, per_lane> read_packed(Tile& tile, int first_own, int first_other) {
        return bit_cast<Vector<T, per_lane>>(Transposed ? read_along<true>(tile, first_other, first_own)
                                                        : read_own(tile, first_own, first_other));
    }

    static CW_DEVICE Other as_other(const Own& own) { return {own[0], own[2], own[1], own[3]}; }

    // Neighbouring lanes trade words, so that each store fills whole sectors.
    static CW_DEVICE void write_own(char* first, uint32_t row_bytes, const Own& own, int rows = fragment_size) {
        const unsigned lane = lane_index<32>();
        const bool is_odd = lane % 2 == 1;
        CW_UNROLL
        for (int line = 0; line < lines; ++line) {
            const uint32_t left = own[line], right = own[2 + line];
            const uint32_t theirs = shuffle_xor<1>(is_odd ? left : right);
            if (static_cast<int>(lane / 4) + 8 * line >= rows) continue;
            store(first + ((lane / 4 + 8 * line) * row_bytes + lane % 2 * 16 + lane / 2 % 2 * 8),
                  Words2{is_odd ? theirs : left, is_odd ? right : theirs});
        }
    }

    static CW_DEVICE void multiply(Sums& sums, const Own& own, const Other& other) {
        CW_UNROLL
        for (int half = 0; half < 2; ++half) {
            float* const part = &sums[4 * half];
            const Floats4 result =
                Atom::multiply(own, {other[2 * half], other[2 * half + 1]}, {part[0], part[1], part[2], part[3]});
            CW_UNROLL
            for (int element = 0; element < 4; ++element) part[element] = result[element];
        }
    }

    static CW_DEVICE uint32_t pack(float low, float high) { return pack_pair<T>(low, high); }

    template <class Values>
    static CW_DEVICE Own to_operand(const Values& sums) {
        return {pack_pair<T>(sums[0], sums[1]), pack_pair<T>(sums[2], sums[3]), pack_pair<T>(sums[4], sums[5]),
                pack_pair<T>(sums[6], sums[7])};
    }

    template <class Combine>
    static CW_DEVICE float across_line(float value, const Combine& combine) {
        return lane_reduce<4>(value, combine);
    }

  private:
    // The four 8 x 8 matrices of a fragment, by columns or by rows.
    template <bool Transposed, class Tile>
    static CW_DEVICE Words4 read_down(Tile& tile, int row, int column) {
        const int lane = lane_index<32>();
        return load_matrices<Transposed>(tile.at(row + lane % 16, column + lane / 16 * 8));
    }
    template <bool Transposed, class Tile>
    static CW_DEVICE Words4 read_along(Tile& tile, int row, int column) {
        const int lane = lane_index<32>();
        return load_matrices<Transposed>(tile.at(row + lane % 8 + lane / 16 * 8, column + lane / 8 % 2 * 8));
    }
};

// AMD's fragments: a lane has one own line. Most have their tiles transposed on the way into shared memory.
template <class Fragment, class T, int WaveSize>
struct OneLineALane {
    using Element = T;
    static constexpr int per_lane = fragment_size * fragment_size / WaveSize;
    static constexpr int lines = 1;
    static constexpr bool reads_transposed = false;
    using Sums = Registers<float, per_lane>;

    static CW_DEVICE constexpr int slot(int /*element*/) { return 0; }
    static CW_DEVICE constexpr int own(int lane, int /*element*/) { return lane % fragment_size; }

    template <class Tile>
    static CW_DEVICE auto read_across(Tile& transposed, int first_term, int first_other) {
        return Fragment::read_other(transposed, first_other, first_term);
    }
    template <bool Transposed, class Tile>
    static CW_DEVICE Vector<T, per_lane> read_packed(Tile& tile, int first_own, int first_other) {
        const int lane = lane_index<WaveSize>();
        Vector<T, per_lane> values;
        CW_UNROLL
        for (int element = 0; element < per_lane; ++element) {
            const int line = first_own + own(lane, element);
            const int other = first_other + Fragment::other(lane, element);
            values[element] = *(Transposed ? tile.at(other, line) : tile.at(line, other));
        }
        return values;
    }

    template <class Combine>
    static CW_DEVICE float across_line(float value, const Combine& combine) {
        value = combine(value, shuffle_xor<16>(value));
        if constexpr (WaveSize == 64) value = combine(value, shuffle_xor<32>(value));
        return value;
    }

    // With no conversion to bf16, rounding ties away from zero is as accurate as rounding them to even, and takes
    // three instructions a pair instead of eleven. A NaN made from 16-bit inputs has no low bits to carry.
    static CW_DEVICE uint32_t pack(float low, float high) {
        if constexpr (std::is_same_v<T, BFloat16> && !all_have<typename Fragment::Arch, feature::bf16_conversions>) {
            return pick_bytes<2, 3, 6, 7>(bit_cast<uint32_t>(low) + 0x8000U, bit_cast<uint32_t>(high) + 0x8000U);
        } else {
            return pack_pair<T>(low, high);
        }
    }

  protected:
    static CW_DEVICE Words8 read_sixteen(const T* first) { return bit_cast<Words8>(load<Vector<Chunk, 2>>(first)); }

  private:
    OneLineALane() = default;
    friend Fragment;
};

template <class T>
struct WmmaFragment : OneLineALane<WmmaFragment<T>, T, 32> {
    using Atom = WmmaAtom<T>;
    using Arch = Rdna3;
    using Own = Words8;
    using Other = Words8;
    static constexpr int run = 1;
    static constexpr int padding = 8;

    static CW_DEVICE constexpr int other(int lane, int element) { return Atom::d_index(lane, element).row; }

    template <class Tile>
    static CW_DEVICE Own read_own(Tile& tile, int row, int column) {
        return WmmaFragment::read_sixteen(tile.at(row + lane_index<32>() % fragment_size, column));
    }
    template <class Tile>
    static CW_DEVICE Other read_other(Tile& tile, int row, int column) {
        return read_own(tile, row, column);
    }

    static CW_DEVICE Other as_other(Own own) { return own; }

    // Both halves of the wave have whole rows, and each writes half of them.
    static CW_DEVICE void write_own(char* first, uint32_t row_bytes, Own own) {
        const unsigned lane = lane_index<32>();
        const bool is_second = lane >= fragment_size;
        store(first + (lane % fragment_size * row_bytes + lane / fragment_size * chunk_bytes),
              is_second ? Chunk{own[4], own[5], own[6], own[7]} : Chunk{own[0], own[1], own[2], own[3]});
    }

    static CW_DEVICE void multiply(Floats8& sums, Own own, Other other) { sums = Atom::multiply(other, own, sums); }

    // The halves of the wave hold the even and the odd terms, and each needs all.
    static CW_DEVICE Own to_operand(Floats8 sums) {
        const bool holds_odd = lane_index<32>() >= fragment_size;
        Own operand;
        CW_UNROLL
        for (int pair = 0; pair < 4; ++pair) {
            const uint32_t mine = WmmaFragment::pack(sums[2 * pair], sums[2 * pair + 1]);
            const uint32_t theirs = shuffle_xor<fragment_size>(mine);
            const uint32_t even = holds_odd ? theirs : mine;
            const uint32_t odd = holds_odd ? mine : theirs;
            operand[2 * pair] = pick_bytes<0, 1, 4, 5>(even, odd);
            operand[2 * pair + 1] = pick_bytes<2, 3, 6, 7>(even, odd);
        }
        return operand;
    }
};

// For chips with no matrix instruction. The other operand stays in shared memory until it is multiplied.
template <class T, int WaveSize>
struct FmaFragment : OneLineALane<FmaFragment<T, WaveSize>, T, WaveSize> {
    using Atom = FmaAtom<WaveSize>;
    using Arch = Wave<WaveSize, feature::fma_only>;
    using Sums = typename FmaFragment::OneLineALane::Sums;
    using FmaFragment::OneLineALane::per_lane;
    using Own = Words8;
    struct Other {
        const T* first;
        int pitch;
    };
    static constexpr int run = 4;
    static constexpr int padding = 8;

    static CW_DEVICE constexpr int other(int lane, int element) { return lane / fragment_size * per_lane + element; }

    template <class Tile>
    static CW_DEVICE Own read_own(Tile& tile, int row, int column) {
        return FmaFragment::read_sixteen(tile.at(row + lane_index<WaveSize>() % fragment_size, column));
    }
    template <class Tile>
    static CW_DEVICE Other read_other(Tile& tile, int row, int column) {
        return {tile.at(row + other(lane_index<WaveSize>(), 0), column), Tile::pitch};
    }

    static CW_DEVICE void multiply(Sums& sums, Own own, Other other) {
        const auto terms = [](Words8 words) CW_INLINE_LAMBDA {
            return bit_cast<Vector<Floats4, 4>>(to_floats(bit_cast<Vector<T, fragment_size>>(words)));
        };
        const auto own_terms = terms(own);
        CW_UNROLL
        for (int element = 0; element < per_lane; ++element) {
            const auto other_terms = terms(FmaFragment::read_sixteen(other.first + element * other.pitch));
            typename Atom::D sum{sums[element]};
            CW_UNROLL
            for (int part = 0; part < 4; ++part) sum = Atom::multiply(other_terms[part], own_terms[part], sum);
            sums[element] = sum[0];
        }
    }

    static CW_DEVICE Own to_operand(Sums sums) {
        Own operand;
        CW_UNROLL
        for (int word = 0; word < 8; ++word) {
            const int element = 2 * word % per_lane;
            const int source = lane_index<WaveSize>() % fragment_size + 2 * word / per_lane * fragment_size;
            operand[word] = shuffle(FmaFragment::pack(sums[element], sums[element + 1]), source);
        }
        return operand;
    }
};

} // namespace cw::chained
