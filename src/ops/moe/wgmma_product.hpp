// The grouped product of Hopper, for PersistentKernel. The copy engine reads a copy of a's rows in the list's order.
// Blocks of a cluster lie one below the other in a strip, and each fetches half of the weights' tile for both. With a
// gate the first half is the gate's, so a lane holds a gate's sum and its weight's.
#pragma once

#include "ops/moe/plan.hpp"
#include "tile/hopper/box_source.hpp"
#include "tile/hopper/persistent_kernel.hpp"
#include "tile/hopper/wgmma_loop.hpp"
#include "tile/select.hpp"

namespace cw::moe {

constexpr int wgmma_rows = 128;
constexpr int wgmma_columns = 256;

// StripSchedule for joined strips and whole tiles. The tensor cores idle while a consumer finds its next tile.
struct JoinedSchedule {
    const int* strips;
    Schedule order;

    [[nodiscard]] CW_DEVICE int items() const { return load_constant<int>(strips) * order.tile_columns; }
    [[nodiscard]] static CW_DEVICE int segments(int /*item*/) { return 1; }
    [[nodiscard]] CW_DEVICE Segment segment(int item, int /*index*/) const {
        Schedule all = order;
        all.tile_rows = load_constant<int>(strips);
        return {all.locate(item), {0, order.steps, 0}, -1};
    }
};

struct WgmmaParams {
    BoxSource<wgmma_rows> rows;
    BoxSource<wgmma_columns / 2> halves[2];
    Strips strips;
    JoinedSchedule schedule;
    const RowAddress* addresses;
    char* terms; // 16-bit rows of whole, aligned chunks
    int columns;
    int clusters;
    cw_activation activation;
    bool is_gated;
    bool is_f16;
    bool has_f16_terms;

    [[nodiscard]] CW_DEVICE int first_column(int tile_column) const {
        return tile_column * (is_gated ? wgmma_columns / 2 : wgmma_columns);
    }
};

// A wave's 16 finished rows, rounded and waiting in spare registers, as in PendingRows. The copy engine cannot scatter,
// so each piece of 64 columns turns through shared memory into whole cache lines, which the lanes store.
class PendingTerms {
  public:
    static constexpr int rows = 16;
    using Box = SharedTile<Half, rows>;
    using Sums = float[wgmma_columns / 2];

    [[nodiscard]] CW_DEVICE bool empty() const { return next_piece_ == end_piece_; }

    // `address` is that of row lane % 16.
    CW_DEVICE void take(const Sums& sums, const WgmmaParams& params, RowAddress address, int first_column) {
        const int lane = opaque(thread_index()) & 31;
        const float scales[2] = {shuffle(address.scale, lane / 4), shuffle(address.scale, lane / 4 + 8)};
        next_piece_ = 0;
        end_piece_ = params.is_gated ? pieces / 2 : pieces;
        CW_UNROLL
        for (int piece = 0; piece < pieces; ++piece) {
            if (piece >= end_piece_) break;
            Vector<float, per_piece> values;
            CW_UNROLL
            for (int index = 0; index < per_piece; ++index) values[index] = sums[piece * per_piece + index];
            activate(params.activation, values);
            if (piece < pieces / 2 && params.is_gated) {
                CW_UNROLL
                for (int index = 0; index < per_piece; ++index) {
                    values[index] *= sums[(piece + pieces / 2) % pieces * per_piece + index];
                }
            }
            CW_UNROLL
            for (int index = 0; index < per_piece; ++index) values[index] *= scales[index / 2 % 2];
            rounded_[piece] = params.has_f16_terms ? bit_cast<Piece>(from_floats<Half>(values))
                                                   : bit_cast<Piece>(from_floats<BFloat16>(values));
        }
        offset_ = address.offset;
        column_ = first_column;
    }

    CW_DEVICE void send_piece(Box& box, const WgmmaParams& params) {
        constexpr int row_lanes = piece_columns / per_chunk<Half>;
        const int lane = opaque(thread_index()) & 31;
        wave_sync(); // the piece before has been read
        with_constant<pieces>(next_piece_, [&]<class Index>(Index) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int square = 0; square < piece_columns / 16; ++square) {
                store_matrices(box.at({lane % 16, lane / 16 * 8}, {0, square * 16}), rounded_[Index::value][square]);
            }
        });
        wave_sync();
        const InputIndex own{lane / row_lanes, lane % row_lanes * per_chunk<Half>};
        const int column = column_ + next_piece_ * piece_columns + own.k;
        CW_UNROLL
        for (int row = 0; row < rows; row += 32 / row_lanes) {
            const int64_t offset = shuffle(offset_, row + own.outer);
            const auto chunk = load<Chunk>(box.at(own, {row, 0}));
            if (offset >= 0 && column < params.columns) store(params.terms + offset + column * sizeof(Half), chunk);
        }
        ++next_piece_;
    }

    CW_DEVICE void send_all(Box& box, const WgmmaParams& params) {
        CW_NO_UNROLL
        while (!empty()) send_piece(box, params);
        CW_UNROLL
        for (Piece& piece : rounded_) piece = {}; // so that the compiler knows that the registers are free
    }

  private:
    static constexpr int piece_columns = step_depth<Half>;
    static constexpr int pieces = wgmma_columns / piece_columns;
    static constexpr int per_piece = piece_columns / 2;
    using Piece = Vector<Words4, piece_columns / 16>;

    Piece rounded_[pieces] = {};
    int64_t offset_ = 0;
    int column_ = 0;
    int next_piece_ = 0;
    int end_piece_ = 0;
};

template <int Cluster>
struct WgmmaGrouped {
    using Stage = WgmmaStage<wgmma_rows, wgmma_columns>;
    using Output = PendingTerms::Box;
    using Params = WgmmaParams;
    static constexpr int consumers = wgmma_rows / 64;
    static constexpr int cluster = Cluster;
    static constexpr int resident = 1;

    struct Producer {
        const Params& params;
        int rank;
        int first_row;
        int expert;
        int first_column;

        static CW_DEVICE void prefetch_maps(const Params& params) {
            prefetch_tensor_map(params.rows.map);
            prefetch_tensor_map(params.halves[0].map);
            prefetch_tensor_map(params.halves[1].map);
        }

        // A strip with a bad expert has only padding, and is multiplied like any other, since the ring must turn.
        CW_DEVICE Producer(const Params& given, TileIndex tile, int block_rank)
            : params(given), rank(block_rank), first_column(given.first_column(tile.column)) {
            const auto start = load_constant<StripStart>(given.strips.joined_starts + tile.row);
            first_row = start.first + rank * wgmma_rows;
            expert = given.strips.list.has_expert(start.expert) ? start.expert : 0;
        }

        static CW_DEVICE int bytes() { return sizeof(Stage); }
        CW_DEVICE void fetch(Stage& stage, int step, TransactionBarrier& filled) const {
            constexpr int half_columns = wgmma_columns / 2;
            params.rows.fetch(stage.a, 0, first_row, step, filled);
            CW_UNROLL
            for (int half = 0; half < 2; ++half) {
                if (Cluster > 1 && half != rank) continue;
                params.halves[half].template fetch<Cluster>(stage.b + half * half_columns * step_bytes, expert,
                                                            first_column + (params.is_gated ? 0 : half * half_columns),
                                                            step, filled);
            }
        }
    };

    struct Consumer {
        PendingTerms pending;

        template <class Shared, class Cursor>
        CW_DEVICE void run(const Params& params, Shared& shared, Cursor& cursor, const Segment& segment,
                           WavePlace place) {
            Output& box = shared.outputs[place.wave];
            const int row =
                place.rank * wgmma_rows + place.wave * PendingTerms::rows + lane_index<PendingTerms::rows>();
            const auto address =
                load_constant<RowAddress>(params.addresses + (int64_t{segment.tile.row} * Cluster * wgmma_rows + row));
            const auto send_pending = [&](int step) CW_INLINE_LAMBDA {
                if (step % 2 == 0 && !pending.empty()) pending.send_piece(box, params);
            };

            PendingTerms::Sums sums = {}; // or CUDA 12 serialises the wgmmas
            const int variant = (params.is_f16 ? 2 : 0) + static_cast<int>(params.halves[0].major);
            with_constant<4>(variant, [&]<class Variant>(Variant) CW_INLINE_LAMBDA {
                using Atom = WgmmaAtom<std::conditional_t<Variant::value >= 2, Half, BFloat16>, wgmma_columns>;
                wgmma_loop<Atom, Major::k, Major{Variant::value % 2}>(
                    sums, shared.tiles, shared.ring, cursor, place.wave / 4, segment.steps.count, send_pending);
            });
            pending.send_all(box, params);
            pending.take(sums, params, address, params.first_column(segment.tile.column));
        }

        CW_DEVICE void finish(const Params& params, Output& box) { pending.send_all(box, params); }
    };
};

} // namespace cw::moe
