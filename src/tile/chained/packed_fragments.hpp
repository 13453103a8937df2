// The fragments (see fragments.hpp) of AMD's atoms whose sums, once rounded, are an operand with no exchange.
#pragma once

#include "tile/chained/fragments.hpp"

namespace cw::chained {

template <class Fragment, class AtomType>
struct PackedFragment : OneLineALane<Fragment, typename AtomType::Element, AtomType::Arch::wave_size> {
    using Atom = AtomType;
    using Arch = typename Atom::Arch;
    using Own = typename Atom::B;
    using Other = Own;
    static constexpr int run = 4;

    static CW_DEVICE constexpr int other(int lane, int element) { return Atom::d_index(lane, element).row; }

    template <class Tile>
    static CW_DEVICE Own read_own(Tile& tile, int row, int column) {
        const InputIndex first = Atom::b_index(lane_index<Arch::wave_size>(), 0);
        return load<Own>(tile.at(row + first.outer, column + first.k));
    }
    template <class Tile>
    static CW_DEVICE Other read_other(Tile& tile, int row, int column) {
        return read_own(tile, row, column);
    }

    static CW_DEVICE Other as_other(Own own) { return own; }

    static CW_DEVICE void write_own(char* first, uint32_t row_bytes, Own own) {
        const InputIndex place = Atom::b_index(lane_index<Arch::wave_size>(), 0);
        store(first + (place.outer * row_bytes + place.k * 2U), own);
    }

    static CW_DEVICE void multiply(typename Atom::D& sums, Own own, Other other) {
        sums = Atom::multiply(other, own, sums);
    }

    static CW_DEVICE Own to_operand(typename Atom::D sums) {
        Own operand;
        CW_UNROLL
        for (int word = 0; word < Fragment::per_lane / 2; ++word)
            operand[word] = Fragment::pack(sums[2 * word], sums[2 * word + 1]);
        return operand;
    }

  private:
    PackedFragment() = default;
    friend Fragment;
};

template <class T>
struct MfmaFragment : PackedFragment<MfmaFragment<T>, MfmaAtom<T>> {
    static constexpr int padding = 4;
};

template <class T>
struct CompactWmmaFragment : PackedFragment<CompactWmmaFragment<T>, CompactWmmaAtom<T>> {
    static constexpr int padding = 8;
};

// gfx950 keeps the shallow instruction, for a product of one step. The deep one takes two steps' operands together.
template <class T>
struct DeepMfmaFragment : PackedFragment<DeepMfmaFragment<T>, MfmaAtom<T>> {
    using Arch = Cdna4;
    using Pair = Vector<Words2, 2>;
    static constexpr int padding = 8;
    static constexpr bool reads_transposed = true;

    template <class Tile>
    static CW_DEVICE Words2 read_across(Tile& tile, int first_term, int first_other) {
        const int lane = lane_index<64>();
        return load_columns(tile.at(first_term + lane / 4, first_other + lane % 4 * 4));
    }
    template <bool Transposed, class Tile>
    static CW_DEVICE Vector<T, 4> read_packed(Tile& tile, int first_own, int first_other) {
        return bit_cast<Vector<T, 4>>(Transposed ? read_across(tile, first_other, first_own)
                                                 : DeepMfmaFragment::read_own(tile, first_own, first_other));
    }

    static CW_DEVICE void multiply_pair(Floats4& sums, const Pair& own, const Pair& other) {
        sums = DeepMfmaAtom<T>::multiply(bit_cast<Words4>(other), bit_cast<Words4>(own), sums);
    }
};

template <class Fragment, int Steps>
constexpr bool takes_pairs = Steps % 2 == 0 && requires { typename Fragment::Pair; };

} // namespace cw::chained
