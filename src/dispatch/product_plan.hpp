// The host's side of any tiled product: how to deal the tiles to a device, and what that is likely to cost.
#pragma once

#include "dispatch/rates.hpp"
#include "tile/product/schedule.hpp"
#include "tile/product/sources.hpp"

namespace cw {

enum class Split : uint8_t { none, split_k, stream_k };

// What the planner knows of a kernel. With a cluster, the tile is the whole cluster's.
struct TileProfile {
    int m;
    int n;
    int k;
    int cluster = 1;
    int resident = 1;        // blocks that share a compute unit
    int steps_in_flight = 1; // of a block
    double efficiency = 1;   // of the main loop, against the chip's rate
    bool persistent = false;
    double pause = 0; // in each step, which only another block on the same unit can fill
};

struct ProductSize {
    int64_t batches;
    int64_t m;
    int64_t n;
    int64_t k;
    double element_bytes;      // of the inputs
    double unit_flops;         // a compute unit's peak for them
    double memory_bytes;       // that must move at the least
    bool splits_lines = false; // see splits_cache_lines
};

// Whether a step's 128 bytes of a row lie in two cache lines, which the L2 then serves one after the other.
inline bool splits_cache_lines(const MatrixView& view, int element_bytes) {
    return std::max(view.outer_stride, view.k_stride) * element_bytes % 128 != 0;
}

struct TilePlan {
    const char* refusal = nullptr;
    Schedule schedule;
    int64_t blocks = 0;
    size_t partial_bytes = 0;
    double cost = 0;
};

TilePlan plan_tiles(const Device& device, const TileProfile& tile, const ProductSize& size, Split split);

} // namespace cw
