// Which block computes which tile, and over which part of k.
#pragma once

#include "platform/device/global_address.hpp"
#include "platform/host/device.hpp"
#include "tile/product/epilogue.hpp"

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

// The order of every schedule's tiles: down a band of rows, then across, so that neighbours share operands in L2.
struct TileOrder {
    int tile_rows = 0;
    int tile_columns = 0;
    int band_rows = 1;
    int chiplets = 1;

    [[nodiscard]] CW_HOST_DEVICE TileIndex locate_in_batch(unsigned tile, int batch = 0) const {
        const unsigned per_band = band_rows * tile_columns;
        const unsigned in_band = tile % per_band;
        const unsigned first_row = tile / per_band * band_rows;
        const unsigned rows = smaller<unsigned>(band_rows, tile_rows - first_row);
        return {batch, static_cast<int>(first_row + in_band % rows), static_cast<int>(in_band / rows)};
    }

    [[nodiscard]] CW_HOST_DEVICE TileIndex locate(int tile) const {
        const unsigned per_batch = tile_rows * tile_columns;
        return locate_in_batch(tile % per_batch, static_cast<int>(tile / per_batch));
    }

    // Blocks are dealt to the chiplets in turn. Of the first `tiles`, this gives each `neighbours` in a row instead.
    [[nodiscard]] CW_HOST_DEVICE int gathered_on_chiplets(int block, int tiles, int neighbours = 16) const {
        const int round = chiplets * neighbours;
        if (chiplets == 1 || block >= tiles / round * round) return block;
        const int in_round = block % round;
        return block - in_round + in_round % chiplets * neighbours + in_round / chiplets;
    }
};

// The part of one tile that one block sums.
struct Segment {
    TileIndex tile;
    Steps steps;
    int slot; // negative if the segment is a whole tile
};

// The schedule of a product whose tiles the host knows.
//
// Work is a list of items: first whole tiles, then equal spans of steps through the remaining, split, tiles. Split-K
// is the case where no span crosses from one tile into the next, and stream-K the case where they do. A block takes
// one item, or every grid-th if it is persistent. Split tiles leave partial sums in slots for partials.hpp.
struct TileSchedule : TileOrder {
    int steps = 0;
    int whole_tiles = 0;
    int split_tiles = 0;
    int span_steps = 1;
    int tile_pitch = 0; // steps from one split tile to the next: `steps`, or for split-K a multiple of `span_steps`
    int spans = 0;      // that cover the split tiles; stored, to spare the kernels a division

    int tile_m = 0; // with a cluster, the whole cluster's
    int tile_n = 0;
    int batches = 1;
    float* partial_sums = nullptr; // a row-major tile for each slot

    void count_spans() { spans = divide_up(split_tiles * tile_pitch, span_steps); }
    [[nodiscard]] CW_HOST_DEVICE int items() const { return whole_tiles + spans; }

    [[nodiscard]] CW_HOST_DEVICE Origin origin_of(TileIndex tile) const {
        return {tile.batch, int64_t{tile.row} * tile_m, int64_t{tile.column} * tile_n};
    }
    [[nodiscard]] CW_HOST_DEVICE float* sums_in(int slot) const {
        return partial_sums + slot * (int64_t{tile_m} * tile_n);
    }

    // Spans and tiles both only go up, so span + tile names a segment.
    [[nodiscard]] CW_HOST_DEVICE int slots() const { return split_tiles == 0 ? 0 : spans + split_tiles - 1; }
    [[nodiscard]] CW_HOST_DEVICE int first_slot(int split_tile) const {
        return split_tile * tile_pitch / span_steps + split_tile;
    }
    [[nodiscard]] CW_HOST_DEVICE int last_slot(int split_tile) const {
        return (split_tile * tile_pitch + steps - 1) / span_steps + split_tile;
    }

    // A span is no longer than a tile, so it has at most two.
    [[nodiscard]] CW_HOST_DEVICE int segments(int item) const {
        if (item < whole_tiles) return 1;
        const int begin = (item - whole_tiles) * span_steps;
        return smaller((begin + span_steps - 1) / tile_pitch, split_tiles - 1) - begin / tile_pitch + 1;
    }

    [[nodiscard]] CW_HOST_DEVICE Segment segment(int item, int index) const {
        int tile = gathered_on_chiplets(item, whole_tiles);
        Steps range{0, steps, 0};
        int slot = -1;
        if (item >= whole_tiles) {
            // Spans that share an operand should reach the same k at the same time, or each fetches it from memory
            // again. So a span takes the head of its second tile first, and one that lies within a tile starts at a
            // multiple of the span's length and wraps round.
            const int span = item - whole_tiles;
            const int count = segments(item);
            const int split_tile = span * span_steps / tile_pitch + count - 1 - index;
            const int begin = span * span_steps - split_tile * tile_pitch;
            range.first = larger(begin, 0);
            range.count = smaller(begin + span_steps, steps) - range.first;
            if (range.count == span_steps) range.rotation = round_up(begin, span_steps) - begin;
            tile = whole_tiles + split_tile;
            slot = span + split_tile;
        }
        return {locate(tile), range, slot};
    }
};

// Whole tiles, where each batch sums its own steps of the same two operands. They are known only on the device.
struct RaggedSchedule : TileSchedule {
    const int* first_steps = nullptr; // one more than the batches; each has a step

    // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): kernels take the schedule by its own type
    [[nodiscard]] CW_DEVICE Segment segment(int item, int /*index*/) const {
        const TileIndex tile = locate(gathered_on_chiplets(item, whole_tiles));
        const auto first = load_uniform<int>(first_steps + tile.batch);
        return {tile, {first, load_uniform<int>(first_steps + tile.batch + 1) - first, 0}, -1};
    }
};

// A segment's Output (see staging.hpp): the epilogue for a whole tile, and a slot for part of one.
template <class Final>
class SegmentOutput {
  public:
    CW_DEVICE SegmentOutput(const Final& epilogue, const TileSchedule& schedule, const Segment& segment)
        : epilogue_(epilogue), schedule_(schedule), tile_(schedule.origin_of(segment.tile)), slot_(segment.slot) {}

    [[nodiscard]] CW_DEVICE bool contains(Origin origin) const { return epilogue_.contains(origin); }

    [[nodiscard]] CW_DEVICE bool runs_along_rows(Origin origin, int width) const {
        return slot_ >= 0 || epilogue_.runs_along_rows(origin, width);
    }

    CW_DEVICE void finish(Origin region, const Run& run, const Run::Values& values) const {
        if (slot_ < 0) return epilogue_.finish(region, run, values);
        const int row = static_cast<int>(region.row - tile_.row) + run.row;
        const int column = static_cast<int>(region.column - tile_.column) + run.column;
        store(schedule_.sums_in(slot_) + (row * schedule_.tile_n + column), values);
    }

  private:
    const Final& epilogue_;
    const TileSchedule& schedule_;
    Origin tile_;
    int slot_;
};

// Launches the sum of a schedule's split tiles: see partials.hpp.
template <class Final>
void reduce_partials(const Queue& queue, const TileSchedule& schedule, const Final& epilogue);

} // namespace cw
