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
    int counts; // the length of `count`

    [[nodiscard]] CW_DEVICE int length() const { return larger(0, smaller(count.read(0), capacity)); }
    [[nodiscard]] CW_DEVICE int live_tokens() const {
        return counts > 1 ? larger(0, smaller(count.read(1), tokens)) : tokens;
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

    // All the threads of a launch share this. Its last blocks go first, as they are the likeliest to have no other
    // work.
    CW_DEVICE void count_bad(int64_t* bad, int64_t block, int64_t blocks, int threads) const {
        const int64_t first = (blocks - 1 - block) * threads + thread_index();
        if (bad == nullptr || first > capacity) return;
        const int end = length();
        const int live = live_tokens();
        int found = 0;
        if (first == 0) {
            found += count.read(0) != end ? 1 : 0;
            found += counts > 1 && count.read(1) != live ? 1 : 0;
            found += counts > 2 && count.read(2) != experts ? 1 : 0;
        }
        CW_NO_UNROLL
        for (int64_t entry = first; entry < end; entry += blocks * threads) {
            const Pair pair{ids.read(entry)};
            const bool in_range = has_expert(expert_of(static_cast<int>(entry))) && pair.slot() < top_k;
            // With no live count, only this shows that the list was sorted for more tokens.
            const bool is_foreign = counts == 1 && pair.token() > tokens;
            found += (pair.token() < live && !in_range) || is_foreign ? 1 : 0;
        }
        add_to_counter(bad, found);
    }
};

} // namespace cw::moe
