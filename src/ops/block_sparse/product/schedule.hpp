// Which tile of which block row a block of threads computes.
//
// Tiles go down a band of block rows and then across, so that the band of A and a few panels of B stay in L2. A
// balanced schedule follows a list that an earlier launch has made: all the tiles of long rows come first, and the
// longest rows are cut into pieces whose partial sums a later launch adds in order.
#pragma once

#include "ops/block_sparse/product/epilogue.hpp"
#include "tile/product/schedule.hpp"

namespace cw::block_sparse {

// A block's k is cut into sub-blocks of this depth, and a step of a main loop takes them from as many blocks as it
// needs.
constexpr int subblock_depth = 16;

// What every kernel knows of the sums.
struct BlockRows {
    Pattern pattern;
    Batches batches;
    int64_t height;
    int64_t depth;
    int64_t n;
    int64_t* bad_count;
};

// For kernels in which a thread finishes one run down a column of a block. Neighbouring threads take neighbouring
// columns.
struct ColumnRun {
    int64_t column;
    int64_t first_row;
    int64_t block;
    int64_t batch;

    static CW_HOST_DEVICE int64_t count(const BlockRows& rows, int64_t blocks) {
        return rows.batches.count * blocks * divide_up(rows.height, Run::length) * rows.n;
    }
    static CW_DEVICE ColumnRun at(const BlockRows& rows, int64_t blocks, int64_t index) {
        const int64_t runs = divide_up(rows.height, Run::length);
        const int64_t line = index / rows.n;
        return {index % rows.n, line % runs * Run::length, line / runs % blocks, line / runs / blocks};
    }

    CW_DEVICE void finish(const BlockOutput& output, const Run::Values& sums) const {
        output.finish({0, first_row, column}, {0, 0, false}, sums);
    }
};

// Some or all of the terms of one block row.
struct alignas(chunk_bytes) Piece {
    int row;
    int begin;
    int end;
    int slot; // of its partial sums; negative if it is the whole row
};

struct Balance {
    struct alignas(chunk_bytes) Counts {
        int long_pieces;
        int other_rows;
        int slots;
        int taken_tiles; // 0, for a persistent kernel to count from
    };
    struct Slot {
        int row;
        int pieces; // in a row's first slot; 0 in its others
    };

    Counts* counts = nullptr; // null if the schedule is not balanced
    Piece* pieces = nullptr;  // the long ones from the front, the others from the back
    Slot* slots = nullptr;
    float* partial_sums = nullptr; // [slot][batch][height][pitch]
    int most_pieces = 0;
    int most_slots = 0;
    int piece_terms = INT32_MAX; // a longer row is cut
};

struct RowTask {
    Piece piece;
    unsigned batch;
    int row_tile; // within the block
    int column_tile;

    [[nodiscard]] CW_DEVICE bool exists() const { return piece.row >= 0; }
};

struct BlockRowSchedule : BlockRows {
    TileOrder order;           // its rows are those of all pieces, and its columns those of all batches
    unsigned row_tiles = 1;    // of one block
    unsigned column_tiles = 1; // of one batch
    int blocks_a_batch = 0;    // for TMA: from one batch of A to the next
    Balance balance;

    // Past the last tile, one that does not exist.
    [[nodiscard]] CW_DEVICE RowTask task(unsigned tile) const {
        const unsigned tiles_a_piece = row_tiles * order.tile_columns;
        auto pieces = static_cast<unsigned>(pattern.rows);
        bool is_long = false;
        if (balance.counts != nullptr) {
            const auto counts = load_constant<Vector<unsigned, 2>>(balance.counts);
            is_long = tile < counts[0] * tiles_a_piece;
            tile -= is_long ? 0 : counts[0] * tiles_a_piece;
            pieces = is_long ? counts[0] : counts[1];
        }
        if (tile >= pieces * tiles_a_piece) return {{-1, 0, 0, -1}, 0, 0, 0};

        // A chiplet gets the whole height of a band: so it has panels of B to itself, and the others' mix of rows.
        TileOrder own = order;
        own.tile_rows = static_cast<int>(pieces * row_tiles);
        const TileIndex place = own.locate_in_batch(own.gathered_on_chiplets(
            static_cast<int>(tile), own.tile_rows * own.tile_columns, smaller(own.band_rows, own.tile_rows)));
        const auto index = static_cast<int>(place.row / row_tiles);
        RowTask task{{},
                     place.column / column_tiles,
                     static_cast<int>(place.row % row_tiles),
                     static_cast<int>(place.column % column_tiles)};
        if (balance.counts != nullptr) {
            task.piece = load_constant<Piece>(balance.pieces + (is_long ? index : balance.most_pieces - 1 - index));
        } else {
            const Range range = pattern.range(batches.at(task.batch), index);
            task.piece = {index, static_cast<int>(range.begin), static_cast<int>(range.end), -1};
        }
        return task;
    }

    [[nodiscard]] CW_HOST_DEVICE int64_t partial_pitch() const { return round_up(n, Run::length); }
    [[nodiscard]] CW_DEVICE float* sums_of(int64_t slot, int64_t batch) const {
        return balance.partial_sums + (slot * batches.count + batch) * height * partial_pitch();
    }

    [[nodiscard]] CW_DEVICE BlockOutput output_of(const RowTask& task, const BlockEpilogue& epilogue) const {
        if (task.piece.slot < 0) return epilogue.of_block(batches.at(task.batch), task.piece.row);
        const OutputMatrix sums{{sums_of(task.piece.slot, task.batch), CW_F32}, 0, partial_pitch(), 1, true};
        return {{sums, {}, {}, height, n, 1, 0, CW_ACTIVATION_NONE}, false};
    }
};

} // namespace cw::block_sparse
