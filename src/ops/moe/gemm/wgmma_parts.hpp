// The grouped product's parts for tile/hopper/wgmma_kernel.hpp.
#pragma once

#include "ops/moe/gemm/operands.hpp"
#include "tile/hopper/row_store.hpp"

namespace cw {

// TMA cannot gather, so it reads a copy of the rows in the list's order.
template <class T, int Outer>
struct TmaSource<moe::ListedRows<T>, Outer> : TmaMatrix<sizeof(T), Outer> {
    static TmaSource of(const moe::InputRows& rows) {
        return {TmaSource::TmaMatrix::of(
            {rows.first.data, rows.first.dtype, rows.entries, rows.depth, 0, rows.entry_stride, 1})};
    }
};

// In a cluster, each block fetches one half of the tile for both. A lane ends up with a gate's sum and its weight's.
template <class T, Major Order, int Outer, int Sharers>
struct TmaSource<moe::Experts<T, Order>, Outer, Sharers> {
    using Tile = char[Outer * step_bytes];
    using Half = TmaMatrix<sizeof(T), Outer / 2 * Sharers, Sharers>;
    static constexpr bool feeds_registers = false;
    static_assert(Sharers <= 2);

    Half halves[2];
    bool is_gated;

    static TmaSource of(const moe::ExpertWeights& weights) {
        return {{Half::of(weights.gate), Half::of(weights.weight)}, weights.is_gated};
    }
    CW_DEVICE void prefetch_maps() const {
        halves[0].prefetch_maps();
        halves[1].prefetch_maps();
    }
    [[nodiscard]] CW_DEVICE TmaStart locate(TmaStart start) const {
        return {start.batch, start.outer >> (is_gated ? 1 : 0), start.rank};
    }
    static CW_DEVICE int bytes() { return sizeof(Tile); }

    CW_DEVICE void fetch(char* tile, TmaStart start, int step, TransactionBarrier& done) const {
        CW_UNROLL
        for (int half = 0; half < 2; ++half) {
            if (Sharers > 1 && half != start.rank) continue;
            const int first = half * Half::share;
            halves[half].fetch_share(tile + first * step_bytes, start.batch, start.outer + (is_gated ? 0 : first), step,
                                     done);
        }
    }
};

// Joined strips and whole tiles only: the tensor cores idle while a consumer finds its next tile.
template <class Form>
struct PersistentTasks<moe::GroupSchedule, Form> {
    template <int Stages>
    struct Storage {};

    struct Task {
        const moe::GroupSchedule& schedule;
        TileIndex tile;

        [[nodiscard]] CW_DEVICE int steps() const { return schedule.steps; }
        [[nodiscard]] CW_DEVICE int step(int turn) const { return turn < schedule.steps ? turn : -1; }
        [[nodiscard]] CW_DEVICE Start start_of_a() const { return {0, start().first}; }
        [[nodiscard]] CW_DEVICE moe::ExpertColumns start_of_b() const {
            return {schedule.strips.list.has_expert(start().expert) ? start().expert : 0, tile.column};
        }
        [[nodiscard]] CW_DEVICE moe::StripStart start() const {
            return load_constant<moe::StripStart>(schedule.strips.joined_starts + tile.row);
        }
    };

    // A strip with a bad expert has only padding, and is multiplied like any other, since the ring must turn.
    template <class Shared, class Cursor, class Visit>
    static CW_DEVICE void produce(const moe::GroupSchedule& schedule, Shared& shared, Cursor& cursor,
                                  const Worker& worker, const Visit& visit) {
        consume(schedule, shared, cursor, worker, [&](const Task& task) CW_INLINE_LAMBDA {
            visit(Fetch{{0, task.start().first},
                        {task.start_of_b().expert, task.tile.column * Form::Tile::n},
                        {0, schedule.steps}});
        });
    }

    template <class Shared, class Cursor, class Visit>
    static CW_DEVICE void consume(const moe::GroupSchedule& schedule, Shared& /*shared*/, Cursor& /*cursor*/,
                                  const Worker& worker, const Visit& visit) {
        TileOrder order = schedule.order;
        order.tile_rows = load_constant<int>(schedule.strips.joined_count);
        CW_NO_UNROLL
        for (int item = worker.cluster; item < order.tile_rows * order.tile_columns; item += worker.clusters) {
            visit(Task{schedule, order.locate_in_batch(item)});
        }
    }
};

// Rows wait in registers as in the shared store. TMA cannot scatter, so each piece turns through shared memory into
// whole cache lines, which the lanes store. The terms are 16-bit rows of whole, aligned chunks.
template <class Form>
class WaveStore<moe::TermEpilogue, Form> {
    using Tile = typename Form::Tile;
    static constexpr int pieces = Tile::n / piece_columns;

  public:
    using Params = NoStoreParams;
    using Storage = PieceTile;

    CW_DEVICE WaveStore(const Params& /*output*/, const moe::TermEpilogue& epilogue, Storage& tile,
                        const Worker& worker)
        : epilogue_(epilogue), tile_(tile), row_(worker.rank * Tile::m + worker.wave * wgmma_wave_rows) {}

    // A lane holds the address of row lane % 16.
    template <class Task>
    [[nodiscard]] CW_DEVICE moe::RowAddress preload(const Task& task) const {
        const int row = row_ + lane_index<wgmma_wave_rows>();
        return load_constant<moe::RowAddress>(task.schedule.addresses +
                                              (int64_t{task.tile.row} * Tile::cluster * Tile::m + row));
    }

    CW_DEVICE void continue_during(int step) {
        if (step % 2 == 0 && next_piece_ != end_piece_) send_piece();
    }

    template <class Task>
    CW_DEVICE void take(const float (&sums)[Tile::n / 2], moe::RowAddress address, const Task& task) {
        if constexpr (!Form::promotes) finish();
        const bool is_gated = epilogue_.is_gated;
        const int lane = opaque(thread_index()) & 31;
        const float scales[2] = {shuffle(address.target.scale, lane / 4), shuffle(address.target.scale, lane / 4 + 8)};
        next_piece_ = 0;
        end_piece_ = is_gated ? pieces / 2 : pieces;
        CW_UNROLL
        for (int piece = 0; piece < pieces; ++piece) {
            if (piece >= end_piece_) break;
            PieceValues values = piece_of(sums, piece);
            const bool clamps = piece < pieces / 2 && epilogue_.clamp.active();
            if (clamps) {
                CW_UNROLL
                for (float& value : values.values) value = epilogue_.clamp.gate(value);
            }
            activate(epilogue_.activation, values);
            if (piece < pieces / 2 && is_gated) {
                PieceValues gated = piece_of(sums, (piece + pieces / 2) % pieces);
                if (clamps) {
                    CW_UNROLL
                    for (float& value : gated.values) value = epilogue_.clamp.up(value);
                }
                CW_UNROLL
                for (int index = 0; index < sums_a_piece; ++index) values[index] *= gated[index];
            }
            CW_UNROLL
            for (int index = 0; index < sums_a_piece; ++index) values[index] *= scales[index / 2 % 2];
            rounded_[piece] = epilogue_.terms.first.dtype == CW_F16 ? RoundedPiece::of<Half>(values)
                                                                    : RoundedPiece::of<BFloat16>(values);
        }
        offset_ = address.offset;
        column_ = task.tile.column * end_piece_ * piece_columns;
        if constexpr (Form::promotes) finish(); // fp8's second set of sums leaves no registers for rows to wait in
    }

    CW_DEVICE void finish() {
        CW_NO_UNROLL
        while (next_piece_ != end_piece_) send_piece();
        next_piece_ = end_piece_ = column_ = 0;
        offset_ = 0;
        CW_UNROLL
        for (RoundedPiece& piece : rounded_) piece = {}; // so that the compiler knows that the registers are free
    }

  private:
    CW_DEVICE void send_piece() {
        const int lane = opaque(thread_index()) & 31;
        wave_sync(); // the piece before has been read
        with_constant<pieces>(next_piece_,
                              [&]<class Index>(Index) CW_INLINE_LAMBDA { rounded_[Index::value].put(tile_, lane); });
        wave_sync();
        for_each_chunk(tile_, lane, [&](int row, int own_column, Chunk chunk) CW_INLINE_LAMBDA {
            const int64_t offset = shuffle(offset_, row);
            const int column = column_ + next_piece_ * piece_columns + own_column;
            char* const terms = static_cast<char*>(epilogue_.terms.first.data);
            if (offset >= 0 && column < epilogue_.columns) store(terms + offset + column * sizeof(Half), chunk);
        });
        ++next_piece_;
    }

    const moe::TermEpilogue& epilogue_;
    Storage& tile_;
    int row_;

    RoundedPiece rounded_[pieces] = {};
    int64_t offset_ = 0;
    int column_ = 0;
    int next_piece_ = 0;
    int end_piece_ = 0;
};

} // namespace cw
