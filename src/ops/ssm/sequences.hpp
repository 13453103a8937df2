// Which tokens and which state belong to a sequence, and which part of that to a block. Every index that comes from
// the device is checked here.
#pragma once

#include "ops/ssm/field.hpp"
#include "tile/arithmetic.hpp"

namespace cw::ssm {

struct Slot {
    int64_t index;
    bool live; // neither padding nor out of range
    bool bad;
};

struct Slots {
    Indices indices;
    int64_t pool_size;
    int64_t padding;

    [[nodiscard]] CW_DEVICE Slot of(int64_t sequence) const {
        if (!indices.present()) return {sequence, true, false};
        const int64_t index = indices[sequence];
        const bool padded = index < 0 || index == padding;
        return {index, !padded && index < pool_size, !padded && index >= pool_size};
    }
};

struct TokenRange {
    int64_t first;
    int64_t end;
};

struct Sequence {
    int64_t row;
    TokenRange tokens;
    Slot slot;
    bool continues; // from its initial state
    bool clamped;
};

struct Sequences {
    int64_t count;
    int64_t length; // of a row
    Indices lengths;
    Indices starts;
    Indices continuing;
    Slots slots;

    [[nodiscard]] bool may_leave_tokens_idle() const {
        return lengths.present() || starts.present() || slots.indices.present();
    }

    [[nodiscard]] CW_DEVICE int64_t clamp(int64_t token, int64_t least = 0) const {
        return larger(least, smaller(token, length));
    }

    [[nodiscard]] CW_DEVICE Sequence operator[](int64_t index) const {
        TokenRange given{0, lengths.present() ? lengths[index] : length};
        if (starts.present()) given = {starts[index], starts[index + 1]};
        const int64_t first = clamp(given.first);
        const int64_t end = clamp(given.end, first);
        return {starts.present() ? 0 : index,
                {first, end},
                slots.of(index),
                !continuing.present() || continuing[index] != 0,
                first != given.first || end != given.end};
    }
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
