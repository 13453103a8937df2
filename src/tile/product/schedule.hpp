// Which block computes which tile, and over which part of k.
//
// Work is a list of items: first whole tiles, then equal runs of steps through the remaining, split, tiles. Split-K
// is the case where no run crosses from one tile into the next, and stream-K the case where they do. A block takes
// one item, or every grid-th if it is persistent. Split tiles leave partial sums in slots for partials.hpp.
#pragma once

#include "tile/arithmetic.hpp"

namespace cw {

// Tiles, steps and their product for the split tiles all stay below this.
constexpr int64_t schedule_limit = int64_t{1} << 30;

// Steps along k, in the order in which they are summed.
struct Steps {
    int first = 0;
    int count = 0;
    int rotation = 0;

    // Negative past the end, so that a loop may prefetch without a branch: sources then give zeros.
    CW_HOST_DEVICE int operator[](int turn) const {
        const int rotated = turn + rotation;
        return turn < count ? first + (rotated < count ? rotated : rotated - count) : -1;
    }
};

struct TileIndex {
    int batch;
    int row; // in tiles
    int column;
};

struct Segment {
    TileIndex tile;
    Steps steps;
    int slot; // negative if the segment is a whole tile
};

struct Schedule {
    int tile_rows = 0;
    int tile_columns = 0;
    int steps = 0;
    int band_rows = 1; // tiles are walked down a band of rows, then across, so that neighbours share operands in L2
    int chiplets = 1;

    int whole_tiles = 0;
    int split_tiles = 0;
    int run_steps = 1;
    int tile_pitch = 0; // steps from one split tile to the next: `steps`, or for split-K a multiple of `run_steps`
    int runs = 0;       // that cover the split tiles; stored, to spare the kernels a division

    void count_runs() { runs = divide_up(split_tiles * tile_pitch, run_steps); }
    [[nodiscard]] CW_HOST_DEVICE int items() const { return whole_tiles + runs; }

    // Runs and tiles both only go up, so run + tile names a segment.
    [[nodiscard]] CW_HOST_DEVICE int slots() const { return split_tiles == 0 ? 0 : runs + split_tiles - 1; }
    [[nodiscard]] CW_HOST_DEVICE int first_slot(int split_tile) const {
        return split_tile * tile_pitch / run_steps + split_tile;
    }
    [[nodiscard]] CW_HOST_DEVICE int last_slot(int split_tile) const {
        return (split_tile * tile_pitch + steps - 1) / run_steps + split_tile;
    }

    [[nodiscard]] CW_HOST_DEVICE TileIndex locate(int tile) const {
        const unsigned per_batch = tile_rows * tile_columns;
        const unsigned per_band = band_rows * tile_columns;
        const unsigned in_batch = tile % per_batch;
        const unsigned in_band = in_batch % per_band;
        const unsigned first_row = in_batch / per_band * band_rows;
        const unsigned rows = smaller<unsigned>(band_rows, tile_rows - first_row);
        return {static_cast<int>(tile / per_batch), static_cast<int>(first_row + in_band % rows),
                static_cast<int>(in_band / rows)};
    }

    // A run is no longer than a tile, so it has at most two.
    [[nodiscard]] CW_HOST_DEVICE int segments(int item) const {
        if (item < whole_tiles) return 1;
        const int begin = (item - whole_tiles) * run_steps;
        return smaller((begin + run_steps - 1) / tile_pitch, split_tiles - 1) - begin / tile_pitch + 1;
    }

    [[nodiscard]] CW_HOST_DEVICE Segment segment(int item, int index) const {
        int tile = gathered_on_chiplets(item);
        Steps range{0, steps, 0};
        int slot = -1;
        if (item >= whole_tiles) {
            // Runs that share an operand should reach the same k at the same time, or each fetches it from memory
            // again. So a run takes the head of its second tile first, and one that lies within a tile starts at a
            // multiple of the run's length and wraps round.
            const int run = item - whole_tiles;
            const int count = segments(item);
            const int split_tile = run * run_steps / tile_pitch + count - 1 - index;
            const int begin = run * run_steps - split_tile * tile_pitch;
            range.first = larger(begin, 0);
            range.count = smaller(begin + run_steps, steps) - range.first;
            if (range.count == run_steps) range.rotation = round_up(begin, run_steps) - begin;
            tile = whole_tiles + split_tile;
            slot = run + split_tile;
        }
        return {locate(tile), range, slot};
    }

    // Blocks are dealt to the chiplets in turn. This gives each one batches of neighbouring tiles instead.
    [[nodiscard]] CW_HOST_DEVICE int gathered_on_chiplets(int item) const {
        constexpr int neighbours = 16;
        const int round = chiplets * neighbours;
        if (chiplets == 1 || item >= whole_tiles / round * round) return item;
        const int in_round = item % round;
        return item - in_round + in_round % chiplets * neighbours + in_round / chiplets;
    }
};

} // namespace cw
