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

struct RoundedPiece {
    Words4 fragments[piece_columns / 16];

    template <class T>
    static CW_DEVICE RoundedPiece of(const PieceValues& values) {
        return bit_cast<RoundedPiece>(from_floats<T>(values));
    }

    CW_DEVICE void put(PieceTile& tile, int lane) const {
        CW_UNROLL
        for (int fragment = 0; fragment < piece_columns / 16; ++fragment) {
            store_matrices(tile.at({lane % 16, lane / 16 * 8}, {0, fragment * 16}), fragments[fragment]);
        }
    }
};

// For rows that TMA cannot write. Calls `write(row, column, chunk)` so that eight neighbouring lanes have a whole row.
template <class Write>
CW_DEVICE void for_each_chunk(PieceTile& tile, int lane, const Write& write) {
    constexpr int row_lanes = piece_columns / per_chunk<Half>;
    const InputIndex own{lane / row_lanes, lane % row_lanes * per_chunk<Half>};
    CW_UNROLL
    for (int row = 0; row < wgmma_wave_rows; row += 32 / row_lanes) {
        write(row + own.outer, own.k, load<Chunk>(tile.at(own, {row, 0})));
    }
}

} // namespace cw
