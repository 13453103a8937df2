// Where a wave's finished rows wait until TMA stores them.
//
// Every block ends its tile at the same moment, and the L2 takes microseconds to absorb them all. So the rows stay in
// spare registers, from where they trickle out behind the next task's products.
#pragma once

#include "tile/hopper/piece_epilogue.hpp"

namespace cw {

// What the two kinds have in common. `Buffers` pieces of shared memory are the wave's.
template <int Buffers>
class OutgoingPieces {
  public:
    using Tiles = PieceTile[Buffers];

    [[nodiscard]] CW_DEVICE bool any_left() const { return left() != 0; }

    template <int Pending = 0>
    static CW_DEVICE void await_free() {
        wait_tma_stores<Pending>();
        wave_sync();
    }

  protected:
    CW_DEVICE void start(Origin origin, int pieces) {
        next_ = {static_cast<int>(origin.batch), static_cast<int>(origin.row),
                 static_cast<int>(origin.column) + pieces};
    }

    [[nodiscard]] CW_DEVICE int left() const { return next_.column_and_left & 7; }
    [[nodiscard]] CW_DEVICE int column() const { return next_.column_and_left & -8; }
    [[nodiscard]] CW_DEVICE Origin next() const { return {next_.batch, next_.row, column()}; }

    template <int Count>
    CW_DEVICE void send(const TensorMap& map, const RoundedPiece* pieces, PieceTile* tiles) {
        const int lane = opaque(thread_index()) & 31;
        CW_UNROLL
        for (int piece = 0; piece < Count; ++piece) pieces[piece].put(tiles[piece], lane);
        fence_for_async_reads();
        wave_sync();
        if (elect_one()) {
            CW_UNROLL
            for (int piece = 0; piece < Count; ++piece)
                tma_store(map, column() + piece * piece_columns, next_.row, next_.batch, &tiles[piece]);
        }
        next_.column_and_left += Count * (piece_columns - 1);
    }

  private:
    struct {
        int batch;
        int row;
        int column_and_left; // a multiple of 8, plus the pieces left: there is no register to spare
    } next_ = {};
};

// The epilogue runs at once, while the tensor cores stand idle, and the rows wait rounded.
template <int Pieces, class Finisher>
class RoundedRows : public OutgoingPieces<Pieces % 2 == 0 ? 2 : 1> {
    static constexpr int pieces_a_store = Pieces % 2 == 0 ? 2 : 1;
    using Base = OutgoingPieces<pieces_a_store>;

  public:
    static constexpr int stores_a_period = 1;

    CW_DEVICE void keep(float (&sums)[Pieces * sums_a_piece], Finisher finisher, Origin origin,
                        typename Base::Tiles& tiles) {
        // The plain product has a path of its own, as jumping over the other's code costs instruction fetches.
        if (finisher.only_scales()) {
            finisher.is_f16() ? round<Half, 0>(sums, finisher.epilogue.alpha)
                              : round<BFloat16, 1>(sums, finisher.epilogue.alpha);
        } else {
            if (finisher.has_c()) Base::await_free();
            finisher.apply(reinterpret_cast<PieceValues(&)[Pieces]>(sums), origin, tiles[0]);
            finisher.is_f16() ? round<Half, 2>(sums, 1) : round<BFloat16, 3>(sums, 1);
        }
        this->start(origin, Pieces);
    }

    // As much as the wave's shared memory holds.
    CW_DEVICE void send_some(const TensorMap& map, Finisher /*finisher*/, typename Base::Tiles& tiles) {
        Base::await_free();
        this->template send<pieces_a_store>(map, rounded_, tiles);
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
};

// The sums wait as they are, which takes twice the registers, and the epilogue too runs behind the next products.
template <int Pieces, class Finisher>
class UnfinishedRows : public OutgoingPieces<2> {
  public:
    static constexpr int stores_a_period = 2;

    CW_DEVICE void keep(const float (&sums)[Pieces * sums_a_piece], Finisher /*finisher*/, Origin origin,
                        Tiles& /*tiles*/) {
        CW_UNROLL
        for (int piece = 0; piece < Pieces; ++piece) sums_[piece] = piece_of(sums, piece);
        start(origin, Pieces);
    }

    CW_DEVICE void send_some(const TensorMap& map, Finisher finisher, Tiles& tiles) {
        // The pieces take the two buffers in turn. A tile's first may have the buffer of the last tile's last.
        left() == Pieces ? await_free() : await_free<1>();
        PieceTile& tile = tiles[left() & 1];
        finisher.apply(reinterpret_cast<PieceValues(&)[1]>(sums_), next(), tile);
        const RoundedPiece rounded =
            finisher.is_f16() ? RoundedPiece::of<Half>(sums_[0]) : RoundedPiece::of<BFloat16>(sums_[0]);
        send<1>(map, &rounded, &tile);
        CW_UNROLL
        for (int piece = 1; piece < Pieces; ++piece) sums_[piece - 1] = sums_[piece];
    }

    CW_DEVICE void forget() {
        CW_UNROLL
        for (PieceValues& piece : sums_) piece = {};
    }

  private:
    PieceValues sums_[Pieces] = {};
};

} // namespace cw
