// Codes that the matrix unit multiplies as they are, with scales along k. A step's scales go to shared memory beside
// its codes. Then either the instruction applies them, or each step is summed afresh and scaled as it joins the total.
#pragma once

#include "platform/device/optional_load.hpp"
#include "tile/atoms/register_tile.hpp"
#include "tile/product/coded_view.hpp"

namespace cw {

// For StagedLoop. A thread's last copy is `Words` of the scales of one line.
template <class Base, class ViewType, int Words, bool HasFloats>
class BlockScaledSource {
    using Codes = typename Base::Layout;
    using Scales = Vector<uint32_t, Words>;

  public:
    using View = ViewType;

    struct Layout {
        using Element = typename Codes::Element;
        static constexpr bool transposes = false;
        static constexpr int copies = Codes::copies + 1;

        struct Tile : Codes::Tile {
            Scales scales[Codes::outer];
        };
    };

    template <class StartType>
    CW_DEVICE BlockScaledSource(const View& view, const StartType& start)
        : codes_(view, start), coding_(line_format(view).coding),
          scales_(line_of(view, start, opaque(thread_among<Codes::outer>()), Codes::outer).scales) {}

    struct Slice {
        static constexpr bool writes_its_own_chunks = true;

        typename Base::Slice codes;
        const BlockScaledSource& source;
        int step;

        [[nodiscard]] CW_DEVICE Chunk load(int copy) const {
            if (copy < Codes::copies) return codes.load(copy);
            const Coding& coding = source.coding_;
            Chunk words{};
            if constexpr (HasFloats) {
                const char* const address =
                    source.scales_ + coding.block_of(step * step_bytes) * coding.scales.k_stride;
                words[0] = load_or_zero<uint32_t>(address, coding.scales.present());
            } else {
                CW_UNROLL
                for (int word = 0; word < Words; ++word)
                    words[word] = load_constant<uint32_t>(source.scales_ +
                                                          smaller(4 * (step * Words + word), coding.last_block - 3));
            }
            return words;
        }

        CW_DEVICE void write(typename Layout::Tile& tile, int copy, Chunk chunk) const {
            if (copy < Codes::copies) return store(tile.at(Codes::first(), Codes::shift(copy)), chunk);
            Scales scales;
            CW_UNROLL
            for (int word = 0; word < Words; ++word) scales[word] = chunk[word];
            if (HasFloats && !source.coding_.scales.present()) scales[0] = bit_cast<uint32_t>(1.0F);
            store(&tile.scales[thread_among<Codes::outer>()], scales); // threads that share a line write the same
        }
    };

    [[nodiscard]] CW_DEVICE Slice slice(int step) const { return {codes_.slice(step), *this, larger(step, 0)}; }

  private:
    Base codes_;
    const Coding& coding_;
    const char* scales_;
};

// For an f32 scale of each row, and one for all of a wave's columns. An atom's sums of one step are scaled just before
// those of the next start, when they have long been finished.
template <class Base>
struct PromotingShape : Base {
    using AtomType = typename Base::Atom;
    using Totals = typename Base::WaveSums;
    using RowScales = float[Totals::atom_rows][Totals::per_atom];

    struct Operands {
        struct Rows : Fragments<AtomType, Side::a, Base::wave_m> {
            int group;        // known when the loop is compiled
            RowScales scales; // these two come with the last group
            float column_scale;
        };

        Rows a;
        Fragments<AtomType, Side::b, Base::wave_n> b;
        static constexpr int pieces = Base::Operands::pieces + 1;

        template <class Tiles>
        CW_DEVICE void read_piece(Tiles& tiles, int group, int piece) {
            const OutputIndex origin = Base::origin_of_wave(wave_index<Base::Arch::wave_size>());
            a.group = group;
            if (piece < b.pieces) return b.read_piece(tiles.b, origin.column, group, piece);
            if (piece < pieces - 1) return a.read_piece(tiles.a, origin.row, group, piece - b.pieces);
            if (group != Base::groups - 1) return;
            a.column_scale = load<float>(&tiles.b.scales[origin.column]);
            const int first = origin.row + AtomType::d_index(lane_index<Base::Arch::wave_size>(), 0).row;
            CW_UNROLL
            for (int index = 0; index < Totals::atom_rows * Totals::per_atom; ++index) {
                const int atom = index / Totals::per_atom, element = index % Totals::per_atom;
                a.scales[atom][element] =
                    load<float>(&tiles.a.scales[first + atom * AtomType::m + AtomType::d_index(0, element).row]);
            }
        }

        template <class Tiles>
        CW_DEVICE void read(Tiles& tiles, int group) {
            CW_UNROLL
            for (int piece = 0; piece < pieces; ++piece) read_piece(tiles, group, piece);
        }
    };

    class WaveSums : public Totals {
      public:
        template <class Columns>
        // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): loops take the sums by their own type
        CW_DEVICE void add_product(const typename Operands::Rows& a, const Columns& b, int first, int last,
                                   bool /*boosted*/ = false) {
            CW_UNROLL
            for (int instruction = first; instruction < last; ++instruction) {
                const int column = instruction % Totals::atom_columns;
                const int row = instruction / Totals::atom_columns % Totals::atom_rows;
                const int part = instruction / Totals::atom_columns / Totals::atom_rows;
                if (a.group == 0 && part == 0) promote(row, column);
                fresh_[row][column] =
                    AtomType::multiply(a.values[row][part], b.values[column][part], fresh_[row][column]);
                if (a.group != Base::groups - 1 || part != 0 || column != 0) continue;
                CW_UNROLL
                for (int element = 0; element < Totals::per_atom; ++element)
                    scales_[row][element] = a.scales[row][element] * a.column_scale;
            }
        }

        CW_DEVICE void settle() {
            CW_UNROLL
            for (int atom = 0; atom < Totals::atom_rows * Totals::atom_columns; ++atom)
                promote(atom / Totals::atom_columns, atom % Totals::atom_columns);
        }

      private:
        CW_DEVICE void promote(int row, int column) {
            CW_UNROLL
            for (int element = 0; element < Totals::per_atom; ++element)
                this->values[row][column][element] += fresh_[row][column][element] * scales_[row][element];
            fresh_[row][column] = typename AtomType::D{};
        }

        typename AtomType::D fresh_[Totals::atom_rows][Totals::atom_columns] = {};
        RowScales scales_ = {};
    };
};

// For an atom that takes scales.
template <class Base>
struct ScaledAtomShape : Base {
    using AtomType = typename Base::Atom;
    using Totals = typename Base::WaveSums;

    template <Side Which, int Outer>
    struct ScaledFragments : Fragments<AtomType, Which, Outer> {
        uint32_t scales[ScaledFragments::count];

        template <class Tile>
        CW_DEVICE void read_scaled_piece(Tile& tile, int first_outer, int group, int piece) {
            this->read_piece(tile, first_outer, group, piece);
            const int lane = lane_index<Base::Arch::wave_size>();
            const auto* const first = &tile.scales[first_outer + AtomType::scale_line(Which == Side::a, lane)];
            CW_UNROLL
            for (int atom = piece * this->atoms_a_piece; atom < (piece + 1) * this->atoms_a_piece; ++atom) {
                scales[atom] =
                    load<typename AtomType::Scale>(reinterpret_cast<const char*>(first + atom * this->atom_outer) +
                                                   group * AtomType::scale_bytes + AtomType::scale_byte(lane));
            }
        }
    };

    struct Operands {
        ScaledFragments<Side::a, Base::wave_m> a;
        ScaledFragments<Side::b, Base::wave_n> b;
        static constexpr int pieces = Base::Operands::pieces;

        template <class Tiles>
        CW_DEVICE void read_piece(Tiles& tiles, int group, int piece) {
            const OutputIndex origin = Base::origin_of_wave(wave_index<Base::Arch::wave_size>());
            if (piece < b.pieces) return b.read_scaled_piece(tiles.b, origin.column, group, piece);
            a.read_scaled_piece(tiles.a, origin.row, group, piece - b.pieces);
        }

        template <class Tiles>
        CW_DEVICE void read(Tiles& tiles, int group) {
            CW_UNROLL
            for (int piece = 0; piece < pieces; ++piece) read_piece(tiles, group, piece);
        }
    };

    struct WaveSums : Totals {
        template <class Rows, class Columns>
        // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): loops take the sums by their own type
        CW_DEVICE void add_product(const Rows& a, const Columns& b, int first, int last, bool /*boosted*/ = false) {
            CW_UNROLL
            for (int instruction = first; instruction < last; ++instruction) {
                const int row = instruction / Totals::atom_columns, column = instruction % Totals::atom_columns;
                auto& sum = this->values[row][column];
                sum = AtomType::multiply(a.values[row][0], b.values[column][0], sum, a.scales[row], b.scales[column]);
            }
        }
    };
};

// `Codes` is an operand of fp8, and `Taken` the scalings of f32 that it may have.
template <class Codes, class View, Scalings Taken>
struct PromotedOperand : Codes {
    static constexpr Scalings scalings = Taken;
    static constexpr bool copies_async = false;
    template <class Block>
    using Shape = PromotingShape<Block>;
    template <class Loop, int Outer>
    using Source = BlockScaledSource<typename Codes::template Source<Loop, Outer>, View, 1, true>;
};

// `Codes` is an operand of ScaledCodes.
template <class Codes, class View, class Type = typename Codes::Type>
struct MicroscaledOperand : Codes {
    static constexpr Scalings scalings = Type::block == 32 ? scaling::mx : scaling::nv;
    static constexpr bool copies_async = false;
    template <class Block>
    using Shape = ScaledAtomShape<Block>;
    template <class Loop, int Outer>
    using Source = BlockScaledSource<typename Codes::template Source<Loop, Outer>, View,
                                     step_bytes * 8 / Type::code_bits / Type::block / 4, false>;
};

} // namespace cw
