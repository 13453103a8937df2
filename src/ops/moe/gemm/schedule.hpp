// A strip is the rows of one tile of the product: neighbouring entries of one expert. How many there are is known only
// on the device, so the grid is sized for the likely most, and its blocks loop.
#pragma once

#include "ops/moe/gemm/epilogue.hpp"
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
    Divisor strips_a_tile;
    int* joined_count;         // null if the tiles are not joined
    StripStart* joined_starts; // one more than the strips

    // `length` is the list's.
    [[nodiscard]] CW_DEVICE int count(int length) const {
        if (joined_count != nullptr) return load_constant<int>(joined_count);
        const auto [whole_tiles, rest] = list.tile_size.divide(length);
        return whole_tiles * strips_a_tile.value + static_cast<int>(divide_up<unsigned>(rest, rows));
    }

    // It has at least one entry. Nothing waits for the expert's load here.
    [[nodiscard]] CW_DEVICE Strip at(int index, int length) const {
        const auto [tile, part] = strips_a_tile.divide(index);
        const bool is_joined = joined_count != nullptr;
        const int expert = load_constant<int>(is_joined ? &joined_starts[index].expert : list.expert_ids.at(tile));
        if (is_joined) {
            return {load_constant<int>(&joined_starts[index].first),
                    load_constant<int>(&joined_starts[index + 1].first), expert};
        }
        const int first = tile * list.tile_size.value + part * rows;
        return {first, smaller(first + rows, smaller((tile + 1) * list.tile_size.value, length)), expert};
    }
};

// For Hopper, where a row of a tile goes: [strip][row].
struct alignas(chunk_bytes) RowAddress {
    int64_t offset; // in bytes from the terms; negative for padding
    Target target;
};

// A tile's row is its strip, and its batch is which part of k it sums.
struct GroupSchedule {
    Strips strips;
    TileOrder order; // but for the rows
    int steps;
    int split_steps;
    int splits;
    int blocks;
    EntryIndex index;
    RowAddress* addresses;
    int64_t* bad; // none if the launch that copies the rows has counted

    [[nodiscard]] CW_DEVICE int items(int strip_count) const { return strip_count * order.tile_columns * splits; }

    [[nodiscard]] CW_DEVICE Segment segment(int item, int strip_count) const {
        TileOrder all = order;
        all.tile_rows = strip_count;
        const TileIndex tile = all.locate(all.gathered_on_chiplets(item, items(strip_count)));
        const int first = tile.batch * split_steps;
        return {tile, {first, smaller(split_steps, steps - first), 0}, -1};
    }
};

} // namespace cw::moe
