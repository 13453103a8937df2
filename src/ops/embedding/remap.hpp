// Pruning: from an original index to a stored row, through FBGEMM's open-addressed hash table or a plain array.
#pragma once

#include "ops/embedding/bags.hpp"

namespace cw::embedding {

constexpr int64_t empty_key = -1;

// MurmurHash3's finalisers.
CW_HOST_DEVICE uint32_t hash32(uint32_t key) {
    key = (key ^ key >> 16) * 0x85EBCA6BU;
    key = (key ^ key >> 13) * 0xC2B2AE35U;
    return key ^ key >> 16;
}

CW_HOST_DEVICE uint64_t hash64(uint64_t key) {
    key = (key ^ key >> 33) * 0xFF51AFD7ED558CCDU;
    key = (key ^ key >> 33) * 0xC4CEB9FE1A85EC53U;
    return key ^ key >> 33;
}

struct Remap {
    enum class Kind : uint8_t { none, array, hash32, hash64 };

    Kind kind;
    Integers keys; // of a hash table
    Integers rows;
    int64_t size;
    Strided<int64_t> offsets;

    // A feature's slots or elements; none if it is not pruned.
    [[nodiscard]] CW_HOST_DEVICE Range range_of(int64_t feature) const {
        const int64_t begin = clamped(offsets.value_or(feature, 0), 0, size);
        return {begin, clamped(offsets.value_or(feature + 1, 0), begin, size)};
    }

    struct Probe {
        int64_t slot; // that holds the key, or is the empty one where it belongs; -1 if the table is full without it
        bool found;
    };

    [[nodiscard]] CW_HOST_DEVICE Probe probe(Range slots, int64_t key) const {
        const uint64_t hash = kind == Kind::hash32 ? hash32(static_cast<uint32_t>(key)) : hash64(key);
        const int64_t home = slots.begin + static_cast<int64_t>(hash % static_cast<uint64_t>(slots.length()));
        int64_t slot = home;
        CW_NO_UNROLL
        do {
            const int64_t held = keys[slot];
            if (held == empty_key || held == key) return {slot, held != empty_key};
            if (++slot == slots.end) slot = slots.begin;
        } while (slot != home);
        return {-1, false};
    }

    [[nodiscard]] CW_HOST_DEVICE int64_t row_of(Range range, int64_t index) const {
        if (range.begin == range.end) return index;
        if (kind == Kind::array) return is_below(index, range.length()) ? rows[range.begin + index] : pruned;
        const auto [slot, found] = probe(range, index);
        return found ? rows[slot] : pruned;
    }
};

} // namespace cw::embedding
