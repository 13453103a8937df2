// What a mask hides in whole tiles. If all heads share the bias, a first launch sums up each block of its rows. The
// kernels then skip the tiles that nothing sees, and do not read the bias where it changes nothing.
#pragma once

#include "platform/device/global_address.hpp"
#include "tile/arithmetic.hpp"

namespace cw::attention {

struct Range {
    int begin;
    int end;

    [[nodiscard]] CW_HOST_DEVICE int count() const { return end - begin; }
    [[nodiscard]] CW_HOST_DEVICE Range share(int part, int parts) const {
        const int each = divide_up(count(), parts);
        return {smaller(begin + part * each, end), smaller(begin + (part + 1) * each, end)};
    }
    // {0, 0} if they do not meet.
    [[nodiscard]] CW_HOST_DEVICE Range within(const Range& other) const {
        const Range both{larger(begin, other.begin), smaller(end, other.end)};
        return both.begin < both.end ? both : Range{0, 0};
    }
    [[nodiscard]] CW_HOST_DEVICE Range joined(const Range& other) const {
        return {smaller(begin, other.begin), larger(end, other.end)};
    }
    [[nodiscard]] CW_HOST_DEVICE Range tiles(int tile) const { return {begin / tile, divide_up(end, tile)}; }
};

constexpr Range no_lines = {INT32_MAX, 0}; // for `joined`

// The keys of a block of queries.
struct alignas(chunk_bytes) MaskExtent {
    Range seen;  // outside it, every element is false or -inf
    Range clear; // inside it, every element is true or 0

    [[nodiscard]] CW_DEVICE bool is_exact() const { return seen.begin >= clear.begin && seen.end <= clear.end; }
};

struct MaskExtents {
    static constexpr int block_queries = 128; // no row of fragments lies across two blocks

    const MaskExtent* extents = nullptr;
    int batch_step = 0; // 0 along an axis that the bias lacks
    int block_step = 0;

    [[nodiscard]] CW_HOST_DEVICE bool present() const { return extents != nullptr; }

    // For a query of the bias that the whole wave shares.
    [[nodiscard]] CW_DEVICE MaskExtent at(int batch, int query) const {
        return bit_cast<MaskExtent>(load_uniform<Registers<int, 4>>(
            extents + int64_t{batch} * batch_step + static_cast<unsigned>(query) / block_queries * block_step));
    }

    // Narrows `others`, which the window shows to `own`.
    template <bool OwnsKeys>
    [[nodiscard]] CW_DEVICE Range narrow(int batch, Range own, Range others) const {
        if (!present() || others.count() == 0) return others;
        if (OwnsKeys && block_step == 0) return at(batch, 0).seen.within(own).count() != 0 ? others : Range{0, 0};
        const Range queries = OwnsKeys ? others : own;
        Range seen = no_lines;
        CW_NO_UNROLL
        for (int query = queries.begin & -block_queries; query < queries.end; query += block_queries) {
            const Range keys = at(batch, query).seen;
            if (!OwnsKeys) seen = seen.joined(keys);
            if (OwnsKeys && keys.within(own).count() != 0) seen = seen.joined({query, query + block_queries});
        }
        return others.within(seen);
    }
};

} // namespace cw::attention
