#pragma once

#include "tile/product/epilogue.hpp"
#include "tile/product/schedule.hpp"

namespace cw {

// Row-major f32 tiles in the workspace; see partials.hpp.
struct Partials {
    float* slots;
    int tile_m;
    int tile_n;

    [[nodiscard]] CW_HOST_DEVICE int64_t slot_floats() const { return int64_t{tile_m} * tile_n; }
    [[nodiscard]] CW_HOST_DEVICE Origin origin_of(TileIndex tile) const {
        return {tile.batch, int64_t{tile.row} * tile_m, int64_t{tile.column} * tile_n};
    }
};

} // namespace cw
