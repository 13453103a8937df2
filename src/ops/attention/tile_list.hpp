// The tiles of the long sequences of a ragged batch. One long prompt among hundreds of decoding sequences would make
// nearly all of an Order's tiles empty, so a launch lists those that are not.
#pragma once

#include "ops/attention/geometry.hpp"
#include "platform/device/next_launch.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/block_scan.hpp"

namespace cw::attention {

struct alignas(8) ListedTile {
    int batch;
    int tile;
};

// In the workspace, where the tiles follow it.
struct alignas(8) TileList {
    uint32_t taken; // the counter of a TileQueue
    uint32_t count;

    // The heads of a tile are neighbours, as they share keys. The tile is negative past the end.
    [[nodiscard]] CW_DEVICE Place at(uint32_t index, uint32_t heads) const {
        if (index / heads >= count) return {0, 0, -1};
        const auto listed = load<ListedTile>(this + 1 + index / heads);
        return {listed.batch, static_cast<int>(index % heads), listed.tile};
    }
};

// One block, with a thread to a sequence. Its last tiles see the most keys, and so come first.
struct ListTiles : KernelDefaults {
    using Arch = Hopper;
    static constexpr int threads = 256;
    using SharedStorage = BlockScan<int, Arch::wave_size, threads>;

    struct Params {
        Spans queries;
        int batches;
        int least_queries;
        int lines;
        int capacity; // which only starts that overlap can exceed
        TileList* list;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& scan, int64_t /*block*/) {
        admit_next_launch();
        const auto add = [&](int one, int other) CW_INLINE_LAMBDA { return smaller(one + other, params.capacity); };
        int count = 0;
        CW_NO_UNROLL
        for (int64_t first = 0; first < params.batches; first += threads) {
            const int64_t batch = first + thread_index();
            const int room = batch < params.batches ? params.queries.of(static_cast<int>(batch)).room : 0;
            const int tiles =
                room >= params.least_queries ? smaller(divide_up(room, params.lines), params.capacity) : 0;
            const auto [through, total] = scan.run(tiles, add);
            CW_NO_UNROLL
            for (int tile = 0; tile < tiles; ++tile)
                store(params.list + add(count, through) - tile, ListedTile{static_cast<int>(batch), tile});
            count = add(count, total);
            shared_sync();
        }
        if (thread_index() == 0) *params.list = {0, static_cast<uint32_t>(count)};
    }
};

} // namespace cw::attention
