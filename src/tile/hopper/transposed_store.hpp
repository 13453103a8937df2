// WaveStore (see row_store.hpp) for a transposed product, in which a wave has 16 columns of every row.
#pragma once

#include "tile/hopper/persistent_tasks.hpp"
#include "tile/product/staging.hpp"

namespace cw {

// A staging tile turns the sums back, some rows at a time.
template <int Rows>
struct TurnedRows : StagingTile<32, smaller(Rows, 32), wgmma_wave_rows> {
    static constexpr int piece_rows = smaller(Rows, 32);
    static constexpr int pieces = Rows / piece_rows;

    CW_DEVICE void put(const float (&sums)[Rows / 2], int piece) {
        with_constant<pieces>(piece, [&]<class Piece>(Piece) CW_INLINE_LAMBDA {
            const int lane = opaque(thread_index()) & 31;
            CW_UNROLL
            for (int index = 0; index < piece_rows / 2; ++index) {
                const OutputIndex place = wgmma_index(lane, index);
                *this->at(place.column, place.row) = sums[Piece::value * piece_rows / 2 + index];
            }
        });
    }
};

template <class Final, class Form>
class TransposedStore {
  public:
    using Params = NoStoreParams;
    using Storage = TurnedRows<Form::Tile::m>;

    CW_DEVICE TransposedStore(const Params& /*output*/, const Final& epilogue, Storage& staging, const Worker& worker)
        : epilogue_(epilogue), staging_(staging), wave_(worker.wave) {}

    template <class Task>
    static CW_DEVICE Params preload(const Task& /*task*/) {
        return {};
    }
    static CW_DEVICE void continue_during(int /*step*/) {}
    static CW_DEVICE void finish() {}

    template <class Task>
    CW_DEVICE void take(const float (&sums)[Form::sums_a_lane], Params /*preloaded*/, const Task& task) {
        const SegmentOutput output(epilogue_, task.schedule, task.segment);
        CW_NO_UNROLL
        for (int piece = 0; piece < Storage::pieces; ++piece) {
            const Origin corner = task.origin().moved(piece * Storage::piece_rows, wave_ * wgmma_wave_rows);
            if (!output.contains(corner)) break;
            staging_.put(sums, piece);
            staging_.drain(output, corner, opaque(lane_index<32>()));
        }
    }

  private:
    const Final& epilogue_;
    Storage& staging_;
    int wave_;
};

} // namespace cw
