// Where a wave's finished rows wait until TMA stores them.
//
// Every block ends its tile at the same moment, and the L2 takes microseconds to absorb them all. So the rows stay in
// spare registers, from where they trickle out behind the next task's products.
#pragma once

#include "tile/hopper/piece_epilogue.hpp"

namespace cw {

template <int Pieces>
class WaitingRows {
    static constexpr int pieces_a_store = Pieces % 2 == 0 ? 2 : 1;

  public:
    using Tiles = PieceTile[pieces_a_store]; // the wave's shared memory

    [[nodiscard]] CW_DEVICE bool any_left() const { return (next_.column_and_left & 7) != 0; }

    static CW_DEVICE void await_free() {
        wait_tma_stores<0>();
        wave_sync();
    }

    template <class Finisher>
    CW_DEVICE void keep(float (&sums)[Pieces * sums_a_piece], Finisher finisher, Origin origin, Tiles& tiles) {
        // The plain product has a path of its own, as jumping over the other's code costs instruction fetches.
        if (finisher.only_scales()) {
            finisher.is_f16() ? round<Half, 0>(sums, finisher.epilogue.alpha)
                              : round<BFloat16, 1>(sums, finisher.epilogue.alpha);
        } else {
            if (finisher.has_c()) await_free();
            finisher.apply(reinterpret_cast<PieceValues(&)[Pieces]>(sums), origin, tiles[0]);
            finisher.is_f16() ? round<Half, 2>(sums, 1) : round<BFloat16, 3>(sums, 1);
        }
        next_ = {static_cast<int>(origin.batch), static_cast<int>(origin.row),
                 static_cast<int>(origin.column) + Pieces};
    }

    // As much as the wave's shared memory holds.
    CW_DEVICE void send_some(const TensorMap& map, Tiles& tiles) {
        const int lane = opaque(thread_index()) & 31;
        await_free();
        CW_UNROLL
        for (int piece = 0; piece < pieces_a_store; ++piece) rounded_[piece].put(tiles[piece], lane);
        fence_for_async_reads();
        wave_sync();
        if (elect_one()) {
            const int column = next_.column_and_left & -8;
            CW_UNROLL
            for (int piece = 0; piece < pieces_a_store; ++piece)
                tma_store(map, column + piece * piece_columns, next_.row, next_.batch, &tiles[piece]);
        }
        next_.column_and_left += pieces_a_store * (piece_columns - 1);
        CW_UNROLL
        for (int piece = pieces_a_store; piece < Pieces; ++piece) rounded_[piece - pieces_a_store] = rounded_[piece];
    }

    // So that the compiler knows that the registers are free.
    CW_DEVICE void forget() {
        CW_UNROLL
        for (RoundedPiece& piece : rounded_) piece = {};
    }

  private:
    template <class T, int Branch>
    CW_DEVICE void round(const float (&sums)[Pieces * sums_a_piece], float factor) {
        CW_UNROLL
        for (int piece = 0; piece < Pieces; ++piece)
            rounded_[piece] = RoundedPiece::of<T>(piece_of(sums, piece, factor));
        keep_apart<Branch>();
    }

    RoundedPiece rounded_[Pieces] = {};
    struct {
        int batch;
        int row;
        int column_and_left; // a multiple of 8, plus the pieces left: there is no register to spare
    } next_ = {};
};

} // namespace cw
