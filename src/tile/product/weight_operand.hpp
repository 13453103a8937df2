// Packed weights as an operand B (see operand.hpp). They reach shared memory as they are, and become 16-bit values
// only in the registers that the matrix instruction reads.
#pragma once

#include "tile/atoms/register_tile.hpp"
#include "tile/product/packed_weights.hpp"

namespace cw {

// A source of one panel. A thread's last copy is for the constants of the step's halves.
template <int Bits, int Threads>
class PanelSource {
    static constexpr int code_copies = step_octets * Bits / chunk_bytes / Threads;
    static constexpr int group_chunks = panel_columns * sizeof(uint32_t) / chunk_bytes;
    static_assert(code_copies * Threads * chunk_bytes == step_octets * Bits && Threads >= 2 * group_chunks);

  public:
    using View = PackedWeights;

    struct Layout {
        using Element = uint8_t;
        static constexpr bool transposes = false;
        static constexpr int copies = code_copies + 1;

        static CW_DEVICE int first() { return thread_index(); }
        static CW_DEVICE int shift(int copy) { return copy * Threads; }
        static CW_DEVICE int landing(int wave, int copy) { return wave * 64 + shift(copy); }

        struct alignas(step_bytes) Tile {
            Chunk chunks[copies * Threads];

            CW_DEVICE Chunk* at(int chunk, int shift) { return chunks + chunk + shift; }
            CW_DEVICE const Octet<Bits>* octets() { return reinterpret_cast<const Octet<Bits>*>(chunks); }
            CW_DEVICE const uint32_t* constants(int half) {
                return reinterpret_cast<const uint32_t*>(at(code_copies * Threads, half * group_chunks));
            }
        };
    };

    CW_DEVICE PanelSource(const PackedWeights& weights, Start start)
        : codes_(weights.step_at(start.outer / panel_columns, 0)),
          constants_(weights.constants_at(start.outer / panel_columns, 0)), group_shift_(weights.group_shift) {
        const bool halves_differ = 1 << group_shift_ == smallest_group;
        constants_offset_ = (halves_differ ? thread_index() : thread_index() % group_chunks) * chunk_bytes;
    }

    struct Slice {
        const void* codes;
        const void* constants;
        uint32_t constants_offset;
        bool exists;

        [[nodiscard]] CW_DEVICE const void* base(int copy) const { return copy < code_copies ? codes : constants; }
        [[nodiscard]] CW_DEVICE uint32_t offset(int copy) const {
            return copy < code_copies ? (thread_index() + copy * Threads) * chunk_bytes : constants_offset;
        }
        [[nodiscard]] CW_DEVICE bool has(int copy) const {
            return exists && (copy < code_copies || thread_index() < 2 * group_chunks);
        }
        [[nodiscard]] CW_DEVICE ChunkAddress address(int copy) const { return {base(copy), offset(copy), has(copy)}; }
        [[nodiscard]] CW_DEVICE Chunk load(int copy) const { return address(copy).load(); }
    };

    [[nodiscard]] CW_DEVICE Slice slice(int step) const {
        const int at = larger(step, 0);
        return {codes_ + int64_t{at} * step_octets * Bits,
                constants_ + (at * packed_step >> group_shift_) * panel_columns, constants_offset_, step >= 0};
    }

  private:
    const char* codes_;
    const uint32_t* constants_;
    int group_shift_;
    uint32_t constants_offset_;
};

// A block of one panel's width. Waves that lie side by side unpack no weight twice.
template <class Base, int Bits>
struct WeightShape : Base {
    using AtomType = typename Base::Atom;
    static constexpr int wave_size = Base::Arch::wave_size;
    static constexpr WeightLayout layout = layout_for(Base::Arch::targets);
    static constexpr bool unpacks = true;
    static_assert(Base::n == panel_columns && Base::k == packed_step);

    class Operands {
        static constexpr bool in_fragments = layout == WeightLayout::fragments;
        static constexpr int span = larger(AtomType::n, unit_columns); // the columns that one read serves
        static constexpr int units = Base::wave_n / span;
        static constexpr int group_octets = unit_octets / Base::groups;
        static constexpr int lane_octets = all_have<typename Base::Arch, feature::doubled_wmma> ? 2 : 1;
        using Constants = Vector<uint32_t, in_fragments ? 2 : 1>;

      public:
        Fragments<AtomType, Side::a, Base::wave_m> a;
        Fragments<AtomType, Side::b, Base::wave_n> b;
        static constexpr int pieces = units + decltype(a)::pieces + 1;

        // The codes are read first. They are unpacked a little after each of A's later reads, when they have arrived.
        template <class Tiles>
        CW_DEVICE void read_piece(Tiles& tiles, int group, int piece) {
            const OutputIndex origin = Base::origin_of_wave(wave_index<wave_size>());
            if (piece < units) return read_unit(tiles.b, origin.column / unit_columns, piece, group);
            const int index = piece - units;
            if (index < a.pieces) a.read_piece(tiles.a, origin.row, group, index);
            constexpr int pairs = 4 * lane_octets;
            CW_UNROLL
            for (int pair = 0; pair < units * pairs; ++pair) {
                if (pair * a.pieces / (units * pairs) + 1 == index) unpack_pair_of(pair / pairs, pair % pairs);
            }
        }

        template <class Tiles>
        CW_DEVICE void read(Tiles& tiles, int group) {
            CW_UNROLL
            for (int piece = 0; piece < pieces; ++piece) read_piece(tiles, group, piece);
        }

      private:
        template <class Tile>
        CW_DEVICE void read_unit(Tile& tile, int first_unit, int unit, int group) {
            const int lane = lane_index<wave_size / lane_octets>();
            const int own_unit = first_unit + lane % span / unit_columns;
            const Octet<Bits>* octets =
                tile.octets() + (own_unit * unit_octets + lane / span * unit_columns + lane % unit_columns);
            CW_UNROLL
            for (int index = 0; index < lane_octets; ++index) {
                octets_[unit][index] = load_beside_copies<Octet<Bits>>(
                    octets + unit * span / unit_columns * unit_octets + group * group_octets + index * 16);
            }
            const int column = place_of_constants(in_fragments ? lane / 4 : lane % unit_columns);
            constants_[unit] = load_beside_copies<Constants>(tile.constants(2 * group / Base::groups) +
                                                             (own_unit * unit_columns + column) + unit * span);
        }

        CW_DEVICE void unpack_pair_of(int unit, int index) {
            constexpr int words = sizeof(typename AtomType::B) / 4;
            const uint32_t pair = dequantise<typename AtomType::Element, Bits, layout>(
                octets_[unit][index / 4], index % 4, constants_[unit][in_fragments ? index % 2 : 0]);
            if constexpr (in_fragments) {
                b.values[2 * unit + index % 2][0][index / 2] = pair;
            } else {
                b.values[unit][index / words][index % words] = pair;
            }
        }

        Octet<Bits> octets_[units][lane_octets];
        Constants constants_[units];
    };
};

template <class T, int Bits>
struct WeightOperand : Operand<T> {
    static constexpr int bits = Bits;
    static constexpr double unpacking_time = Bits == 4 ? 0.075 : 0.21; // as timed on an H100
    template <class Block>
    using Shape = WeightShape<Block, Bits>;
    template <class Loop, int Outer>
    using Source = PanelSource<Bits, Loop::Shape::threads>;
};

template <int Bits>
using Weights = OneOf<WeightOperand<BFloat16, Bits>, WeightOperand<Half, Bits>>;

} // namespace cw
