// Which part of a sequence's tokens and channels belongs to a block.
#pragma once

#include "ops/ssm/field.hpp"
#include "tile/sequences/sequences.hpp"

namespace cw::ssm {

struct TokenRange {
    int64_t first;
    int64_t end;

    static CW_DEVICE TokenRange of(const Sequence& sequence) { return {sequence.tokens.first, sequence.tokens.end()}; }
};

// Tiles start at multiples of this in a row, wherever a sequence starts, so that they stay aligned in memory.
constexpr int tile_tokens = 32;

// A slab is the channels of one block: they lie in one group. A chunk is its run of tiles.
struct Partition {
    int64_t groups;
    int64_t group_channels;
    int slab_channels;
    int chunks = 1;

    struct Place {
        int64_t sequence;
        int64_t group;
        int64_t slab; // counted through all the groups
        int64_t first_channel;
        int channels;
        int chunk;
    };

    [[nodiscard]] CW_HOST_DEVICE int64_t group_slabs() const { return divide_up(group_channels, slab_channels); }
    [[nodiscard]] CW_HOST_DEVICE int64_t slabs() const { return groups * group_slabs(); }

    // The grid holds, for each sequence, the chunks from `first_chunk` on, `launched_chunks` of them.
    [[nodiscard]] CW_DEVICE Place place(int64_t block, int first_chunk, int launched_chunks) const {
        const int64_t run = block / slabs();
        const int64_t slab = block - run * slabs();
        const int64_t sequence = run / launched_chunks;
        const int64_t group = slab / group_slabs();
        const int64_t within_group = (slab - group * group_slabs()) * slab_channels;
        return {sequence,
                group,
                slab,
                group * group_channels + within_group,
                within_tile(group_channels - within_group, slab_channels),
                first_chunk + static_cast<int>(run - sequence * launched_chunks)};
    }

    // Empty for the last chunks of a short sequence.
    [[nodiscard]] CW_DEVICE TokenRange tokens_of(int chunk, TokenRange whole) const {
        if (chunks == 1) return whole;
        const int64_t origin = whole.first & -int64_t{tile_tokens};
        const int64_t size = divide_up(divide_up(whole.end - origin, tile_tokens), chunks) * tile_tokens;
        const int64_t first = larger(whole.first, origin + chunk * size);
        return {first, larger(first, smaller(whole.end, origin + (chunk + 1) * size))};
    }
};

} // namespace cw::ssm
