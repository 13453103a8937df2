// A wave's wgmma sums leave in pieces of 16 rows by 64 columns: a whole cache line of each row, once rounded.
#pragma once

#include "tile/floats.hpp"
#include "tile/hopper/wgmma_atom.hpp"

namespace cw {

constexpr int piece_columns = 64;
constexpr int sums_a_piece = piece_columns / 2; // of a lane

using PieceValues = Vector<float, sums_a_piece>;
using PieceTile = SharedTile<Half, wgmma_wave_rows>; // or bf16

template <int Count>
CW_DEVICE PieceValues piece_of(const float (&sums)[Count], int piece) {
    PieceValues values;
    CW_UNROLL
    for (int index = 0; index < sums_a_piece; ++index) values[index] = sums[piece * sums_a_piece + index];
    return values;
}

template <int Count>
CW_DEVICE PieceValues piece_of(const float (&sums)[Count], int piece, float factor) {
    PieceValues values = piece_of(sums, piece);
    CW_UNROLL
    for (float& value : values.values) value *= factor;
    return values;
}

// When a piece moves as whole lines, eight neighbouring lanes have a row.
constexpr int row_lanes = piece_columns / per_chunk<Half>;
constexpr int rows_a_turn = 32 / row_lanes;

CW_DEVICE InputIndex chunk_of_lane(int lane) { return {lane / row_lanes, lane % row_lanes * per_chunk<Half>}; }

struct RoundedPiece {
    Words4 fragments[piece_columns / 16];

    template <class T>
    static CW_DEVICE RoundedPiece of(const PieceValues& values) {
        return bit_cast<RoundedPiece>(from_floats<T>(values));
    }

    template <class T>
    [[nodiscard]] CW_DEVICE PieceValues floats() const {
        return to_floats(bit_cast<Vector<T, sums_a_piece>>(*this));
    }

    // Of a piece that was loaded as whole lines: the same in the layout of the sums.
    [[nodiscard]] CW_DEVICE RoundedPiece turned(PieceTile& tile, int lane) const {
        CW_UNROLL
        for (int turn = 0; turn < 4; ++turn)
            store(tile.at(chunk_of_lane(lane), {turn * rows_a_turn, 0}), fragments[turn]);
        wave_sync();
        RoundedPiece piece;
        CW_UNROLL
        for (int fragment = 0; fragment < piece_columns / 16; ++fragment)
            piece.fragments[fragment] = load_matrices<false>(tile.at({lane % 16, lane / 16 * 8}, {0, fragment * 16}));
        wave_sync();
        return piece;
    }

    CW_DEVICE void put(PieceTile& tile, int lane) const {
        CW_UNROLL
        for (int fragment = 0; fragment < piece_columns / 16; ++fragment) {
            store_matrices(tile.at({lane % 16, lane / 16 * 8}, {0, fragment * 16}), fragments[fragment]);
        }
    }
};

// For rows that TMA cannot write. Calls `write(row, column, chunk)` by whole lines.
template <class Write>
CW_DEVICE void for_each_chunk(PieceTile& tile, int lane, const Write& write) {
    const InputIndex own = chunk_of_lane(lane);
    CW_UNROLL
    for (int row = 0; row < wgmma_wave_rows; row += rows_a_turn) {
        write(row + own.outer, own.k, load<Chunk>(tile.at(own, {row, 0})));
    }
}

} // namespace cw
