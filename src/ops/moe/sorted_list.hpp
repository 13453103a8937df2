// Sorting's output as the product reads it. It lives on the device, so nothing in it is trusted.
#pragma once

#include "ops/moe/routing.hpp"
#include "tile/divisor.hpp"

namespace cw::moe {

// A packed id.
struct Pair {
    static constexpr uint32_t none = UINT32_MAX;

    uint32_t id = none;

    [[nodiscard]] CW_DEVICE bool exists() const { return id != none; }
    [[nodiscard]] CW_DEVICE int token() const { return static_cast<int>(id & most_tokens); }
    [[nodiscard]] CW_DEVICE int slot() const { return static_cast<int>(id >> slot_shift); }
};

struct SortedList {
    Line<uint32_t> ids;
    Line<float> weights;
    Line<int32_t> expert_ids;
    Line<int32_t> count;
    int capacity;
    Divisor tile_size;
    int tokens;
    int top_k;
    int experts;
    bool has_weights;
    bool has_live_tokens;

    [[nodiscard]] CW_DEVICE int length() const { return larger(0, smaller(count.read(0), capacity)); }
    [[nodiscard]] CW_DEVICE int live_tokens() const {
        return has_live_tokens ? larger(0, smaller(count.read(1), tokens)) : tokens;
    }

    [[nodiscard]] CW_DEVICE bool has_expert(int expert) const {
        return static_cast<unsigned>(expert) < static_cast<unsigned>(experts);
    }
    [[nodiscard]] CW_DEVICE int expert_of(int entry) const { return expert_ids.read(tile_size.divide(entry).quotient); }

    // None for padding, and for entries from `end` on. The entry before `end` must exist.
    [[nodiscard]] CW_DEVICE Pair pair_at(int entry, int end, int live) const {
        const Pair pair{ids.read(smaller(entry, end - 1))};
        return entry < end && pair.token() < live && pair.slot() < top_k ? pair : Pair{};
    }
    [[nodiscard]] CW_DEVICE float weight_at(int entry, int end) const {
        return has_weights ? weights.read(smaller(entry, end - 1)) : 1;
    }
};

} // namespace cw::moe
