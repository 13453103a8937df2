// A wave's operands and sums in registers.
#pragma once

#include "platform/device/scheduling.hpp"
#include "tile/arithmetic.hpp"
#include "tile/atoms/shared_tile.hpp"
#include "tile/wave.hpp"

namespace cw {

template <class Atom>
concept LoadsByMatrix = Atom::loads_by_matrix;

// A group is the k that one pass of reads covers. Where a lane's operand is smaller than a chunk, one read feeds
// several instructions: that permutes k, which is harmless because A and B share the permutation.
template <class Atom>
constexpr int atoms_in_group = LoadsByMatrix<Atom> ? 1 : larger<int>(1, chunk_bytes / sizeof(typename Atom::A));
template <class Atom>
constexpr int group_depth = atoms_in_group<Atom> * Atom::k;

// `Outer` x one group of one operand.
template <class Atom, Side Which, int Outer>
struct Fragments {
    using Operand = std::conditional_t<Which == Side::a, typename Atom::A, typename Atom::B>;
    using Element = typename Atom::Element;
    static constexpr int atom_outer = Which == Side::a ? Atom::m : Atom::n;
    static constexpr int count = Outer / atom_outer;
    static constexpr int parts = atoms_in_group<Atom>;
    static constexpr int atoms_a_piece = LoadsByMatrix<Atom> ? chunk_bytes / sizeof(Operand) : 1;
    static constexpr int pieces = count / atoms_a_piece;
    static_assert(pieces * atoms_a_piece * atom_outer == Outer);

    Operand values[count][parts];

    static CW_DEVICE InputIndex index(int lane, int element) {
        return Which == Side::a ? Atom::a_index(lane, element) : Atom::b_index(lane, element);
    }

    // `first_outer` is a multiple of `Outer`.
    template <class Tile>
    CW_DEVICE void read(Tile& tile, int first_outer, int group) {
        CW_UNROLL
        for (int piece = 0; piece < pieces; ++piece) read_piece(tile, first_outer, group, piece);
    }

    // The same a little at a time, for a loop that places its reads among its products.
    template <class Tile>
    CW_DEVICE void read_piece(Tile& tile, int first_outer, int group, int piece) {
        static_assert(std::is_same_v<typename Tile::Element, Element> && (Outer & (Outer - 1)) == 0);
        const int lane = lane_index<Atom::Arch::wave_size>();
        const InputIndex shift{piece * atoms_a_piece * atom_outer, group * group_depth<Atom>};
        if constexpr (LoadsByMatrix<Atom>) {
            read_matrices(tile, first_outer, shift, lane, piece);
        } else if constexpr (Tile::major == Major::outer) {
            read_columns(tile, first_outer, shift, lane, piece);
        } else {
            read_run(tile, first_outer, shift, lane, piece);
        }
    }

  private:
    // A lane's elements are neighbours along k.
    template <class Tile>
    CW_DEVICE void read_run(Tile& tile, int first_outer, InputIndex shift, int lane, int atom) {
        constexpr int chunks = parts * sizeof(Operand) / chunk_bytes;
        const InputIndex first{first_outer + index(lane, 0).outer, index(lane, 0).k * parts};
        Vector<Chunk, chunks> run;
        CW_UNROLL
        for (int chunk = 0; chunk < chunks; ++chunk) {
            run[chunk] = load_beside_copies<Chunk>(
                tile.at(first, {shift.outer, shift.k + index(0, chunk * per_chunk<Element>).k}));
        }
        const auto operands = bit_cast<Vector<Operand, parts>>(run);
        CW_UNROLL
        for (int part = 0; part < parts; ++part) values[atom][part] = operands[part];
    }

    // The same from lines that run along `outer`, four k at a time.
    template <class Tile>
    CW_DEVICE void read_columns(Tile& tile, int first_outer, InputIndex shift, int lane, int atom) {
        static_assert(all_have<typename Atom::Arch, feature::transposing_reads> && sizeof(Element) == 2 && parts == 1);
        const InputIndex own = index(lane, 0);
        const InputIndex first{first_outer + own.outer / 16 * 16 + lane % 4 * 4, own.k + lane % 16 / 4};
        Vector<Words2, 2> halves;
        CW_UNROLL
        for (int half = 0; half < 2; ++half)
            halves[half] = load_columns(reinterpret_cast<Element*>(tile.at(first, {shift.outer, shift.k + 4 * half})));
        values[atom][0] = bit_cast<Operand>(halves);
    }

    // Each group of eight lanes points ldmatrix at the lines of one register's matrix.
    template <class Tile>
    CW_DEVICE void read_matrices(Tile& tile, int first_outer, InputIndex shift, int lane, int piece) {
        constexpr int words = sizeof(Operand) / 4;
        constexpr bool transposed = Tile::major == Major::outer;
        static_assert(!transposed || sizeof(Element) == 2);
        const int matrix = lane / 8;
        InputIndex line = index(0, matrix % words * (4 / sizeof(Element)));
        line.outer += first_outer + matrix / words * atom_outer + (transposed ? 0 : lane % 8);
        line.k += transposed ? lane % 8 : 0;
        const auto operands = bit_cast<Vector<Operand, atoms_a_piece>>(load_matrices<transposed>(tile.at(line, shift)));
        CW_UNROLL
        for (int atom = 0; atom < atoms_a_piece; ++atom) values[piece * atoms_a_piece + atom][0] = operands[atom];
    }
};

// A wave's `Rows` x `Columns` of D.
template <class Atom, int Rows, int Columns>
struct Sums {
    static constexpr int atom_rows = Rows / Atom::m;
    static constexpr int atom_columns = Columns / Atom::n;
    static constexpr int per_atom = Atom::m * Atom::n / Atom::Arch::wave_size;
    static constexpr int instructions = atom_rows * atom_columns * atoms_in_group<Atom>; // for one group

    typename Atom::D values[atom_rows][atom_columns] = {};

    // Adds instructions [first, last) of a group's product. Those that feed one sum come as far apart as they can.
    CW_DEVICE void add_product(const Fragments<Atom, Side::a, Rows>& a, const Fragments<Atom, Side::b, Columns>& b,
                               int first = 0, int last = instructions, [[maybe_unused]] bool boosted = false) {
        CW_UNROLL
        for (int instruction = first; instruction < last; ++instruction) {
            const int column = instruction % atom_columns;
            const int row = instruction / atom_columns % atom_rows;
            const int part = instruction / atom_columns / atom_rows;
            auto& sum = values[row][column];
            if constexpr (MayFlush<Atom>) {
                if (boosted) {
                    sum = Atom::multiply_boosted(a.values[row][part], b.values[column][part], sum);
                    continue;
                }
            }
            sum = Atom::multiply(a.values[row][part], b.values[column][part], sum);
        }
    }

    // Takes the boost out of the sums, and says whether all of the lane's are finite.
    CW_DEVICE bool remove_boost() {
        float total = 0;
        CW_UNROLL
        for (int atom = 0; atom < atom_rows * atom_columns; ++atom) {
            auto& sum = values[atom / atom_columns][atom % atom_columns];
            CW_UNROLL
            for (int element = 0; element < per_atom; ++element) {
                sum[element] *= 1 / (Atom::boost * Atom::boost);
                total += sum[element];
            }
        }
        return total * 0 == 0;
    }
};

// How a block's tile of D is dealt to its waves.
template <class AtomType, int M, int N, int WaveRows, int WaveColumns>
struct BlockShape {
    using Atom = AtomType;
    using Arch = typename Atom::Arch;
    using Element = typename Atom::Element;
    static constexpr int m = M, n = N, k = step_depth<Element>;
    static constexpr int waves = WaveRows * WaveColumns;
    static constexpr int threads = waves * Arch::wave_size;
    static constexpr int wave_m = M / WaveRows, wave_n = N / WaveColumns;
    static constexpr int groups = k / group_depth<Atom>;
    static_assert(wave_m % Atom::m == 0 && wave_n % Atom::n == 0 && groups % 2 == 0);

    using WaveSums = Sums<Atom, wave_m, wave_n>;

    static CW_DEVICE OutputIndex origin_of_wave(unsigned wave) {
        return {static_cast<int>(wave / WaveColumns * wave_m), static_cast<int>(wave % WaveColumns * wave_n)};
    }

    // One group of both operands.
    struct Operands {
        Fragments<Atom, Side::a, wave_m> a;
        Fragments<Atom, Side::b, wave_n> b;
        static constexpr int pieces = decltype(a)::pieces + decltype(b)::pieces;

        // In the order in which the products need them.
        template <class Tiles>
        CW_DEVICE void read_piece(Tiles& tiles, int group, int piece) {
            const OutputIndex origin = origin_of_wave(wave_index<Arch::wave_size>());
            if (piece < b.pieces) {
                b.read_piece(tiles.b, origin.column, group, piece);
            } else {
                a.read_piece(tiles.a, origin.row, group, piece - b.pieces);
            }
        }

        template <class Tiles>
        CW_DEVICE void read(Tiles& tiles, int group) {
            CW_UNROLL
            for (int piece = 0; piece < pieces; ++piece) read_piece(tiles, group, piece);
        }
    };
};

} // namespace cw
