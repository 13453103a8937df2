// A strip is the rows of one tile of the product: neighbouring entries of one expert. How many there are is known only
// on the device, so the grid is sized for the likely most, and its blocks loop.
#pragma once

#include "ops/moe/sorted_list.hpp"
#include "tile/product/schedule.hpp"

namespace cw::moe {

struct Strip {
    int first;
    int end;
    int expert; // unchecked
};

struct StripStart {
    int first;
    int expert;
};

// Either each of the list's tiles is cut into strips, or a launch before has joined an expert's tiles and cut those.
struct Strips {
    SortedList list;
    int rows;
    int strips_a_tile;
    int* joined_count;         // null if the tiles are not joined
    StripStart* joined_starts; // one more than the strips

    [[nodiscard]] CW_DEVICE int count() const {
        if (joined_count != nullptr) return load_constant<int>(joined_count);
        const unsigned length = list.length();
        const unsigned whole_tiles = length / static_cast<unsigned>(list.tile_size);
        return static_cast<int>(whole_tiles * strips_a_tile + divide_up(length - whole_tiles * list.tile_size, rows));
    }

    // It has at least one entry.
    [[nodiscard]] CW_DEVICE Strip at(int index) const {
        if (joined_count != nullptr) {
            const auto start = load_constant<StripStart>(joined_starts + index);
            return {start.first, load_constant<int>(&joined_starts[index + 1].first), start.expert};
        }
        const auto tile = static_cast<int>(static_cast<unsigned>(index) / static_cast<unsigned>(strips_a_tile));
        const int first = tile * list.tile_size + (index - tile * strips_a_tile) * rows;
        return {first, smaller(first + rows, smaller((tile + 1) * list.tile_size, list.length())),
                list.expert_ids.read(tile)};
    }
};

// A dense product's order of tiles. A tile's row is its strip, and its batch is which part of k it sums.
struct StripSchedule {
    Strips strips;
    Schedule order; // but for the rows
    int splits;

    [[nodiscard]] CW_DEVICE int items() const { return strips.count() * order.tile_columns * splits; }
    [[nodiscard]] static CW_DEVICE int segments(int /*item*/) { return 1; }

    [[nodiscard]] CW_DEVICE Segment segment(int item, int /*index*/ = 0) const {
        Schedule all = order;
        all.tile_rows = strips.count();
        all.whole_tiles = all.tile_rows * order.tile_columns * splits;
        const TileIndex tile = all.locate(all.gathered_on_chiplets(item));
        const int first = tile.batch * order.run_steps;
        return {tile, {first, smaller(order.run_steps, order.steps - first), 0}, -1};
    }
};

} // namespace cw::moe
