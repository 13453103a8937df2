// Which tile of which block row a block of threads computes.
//
// Tiles are walked down a band of block rows and then across, so that the band of A and a few slabs of B stay in L2.
// A balanced walk follows a list that an earlier launch has made: all the tiles of long rows come first, and the
// longest rows are cut into pieces whose partial sums a later launch adds in order.
#pragma once

#include "ops/block_sparse/output.hpp"

namespace cw::block_sparse {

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

    Counts* counts = nullptr; // null if the walk is not balanced
    Piece* pieces = nullptr;  // the long ones from the front, the others from the back
    Slot* slots = nullptr;
    float* partial_sums = nullptr; // [slot][batch][height][pitch]
    int most_pieces = 0;
    int most_slots = 0;
    int piece_terms = INT32_MAX; // a longer row is cut

    static CW_HOST_DEVICE int64_t pitch(const Product& product) { return round_up(product.n, Run::length); }
    [[nodiscard]] CW_DEVICE float* sums_of(const Product& product, int64_t slot, int64_t batch) const {
        return partial_sums + (slot * product.batches.count + batch) * product.height * pitch(product);
    }
};

struct Task {
    Piece piece;
    unsigned batch;
    int row_tile; // within the block
    int column_tile;

    [[nodiscard]] CW_DEVICE bool exists() const { return piece.row >= 0; }
};

struct Walk {
    unsigned row_tiles = 1; // of one block
    unsigned column_tiles = 1;
    unsigned slabs = 1; // column tiles of all batches
    unsigned band = 1;  // row tiles
    unsigned chiplets = 1;
    Balance balance;

    // Past the last tile, one that does not exist.
    [[nodiscard]] CW_DEVICE Task task(const Product& product, unsigned tile) const {
        auto rows = static_cast<unsigned>(product.pattern.rows);
        bool is_long = false;
        if (balance.counts != nullptr) {
            const auto counts = load_constant<Vector<unsigned, 2>>(balance.counts);
            const unsigned long_tiles = counts[0] * row_tiles * slabs;
            is_long = tile < long_tiles;
            tile -= is_long ? 0 : long_tiles;
            rows = is_long ? counts[0] : counts[1];
        }
        if (tile >= rows * row_tiles * slabs) return {{-1, 0, 0, -1}, 0, 0, 0};

        const auto [line, slab] = locate(tile, rows * row_tiles);
        const auto index = static_cast<int>(line / row_tiles);
        Task task{{}, slab / column_tiles, static_cast<int>(line % row_tiles), static_cast<int>(slab % column_tiles)};
        if (balance.counts != nullptr) {
            task.piece = load_constant<Piece>(balance.pieces + (is_long ? index : balance.most_pieces - 1 - index));
        } else {
            const Range range = product.pattern.range(product.batches.at(task.batch), index);
            task.piece = {index, static_cast<int>(range.begin), static_cast<int>(range.end), -1};
        }
        return task;
    }

    [[nodiscard]] CW_DEVICE BlockOutput output_of(const Product& product, const Task& task) const {
        if (task.piece.slot < 0) return BlockOutput::of_result(product, product.batches.at(task.batch), task.piece.row);
        return BlockOutput::of_partial_sums(product, balance.sums_of(product, task.piece.slot, task.batch),
                                            Balance::pitch(product));
    }

  private:
    struct Place {
        unsigned line;
        unsigned slab;
    };

    [[nodiscard]] CW_DEVICE Place locate(unsigned tile, unsigned lines) const {
        // Blocks are dealt to the chiplets in turn. This gives each the whole height of a band instead, so that it has
        // slabs of B to itself and the same mix of rows as the others.
        if (chiplets > 1) {
            const unsigned run = smaller(band, lines);
            const unsigned in_round = tile % (chiplets * run);
            if (tile - in_round + chiplets * run <= lines * slabs) {
                tile += in_round % chiplets * run + in_round / chiplets - in_round;
            }
        }
        const unsigned first_line = tile / (band * slabs) * band;
        const unsigned in_band = tile - first_line * slabs;
        const unsigned height = smaller(band, lines - first_line);
        return {first_line + in_band % height, in_band / height};
    }
};

} // namespace cw::block_sparse
