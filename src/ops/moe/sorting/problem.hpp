#pragma once

#include "dispatch/table.hpp"
#include "ops/moe/routing.hpp"
#include "ops/moe/sorting/zeroing.hpp"
#include "tile/divisor.hpp"

namespace cw::moe {

// An entry is token * token_factor + slot * slot_factor.
struct IdFormat {
    uint32_t token_factor;
    uint32_t slot_factor;
    uint32_t padding;
};

// Pairs are numbered token * top_k + slot.
struct Sorting {
    TokenRows ids;
    TokenRows weights;
    Line<uint8_t> mask; // with a stride in bytes
    int mask_bytes;     // of an element; 0 if there is no mask
    const int32_t* live_tokens;

    Line<uint32_t> sorted_ids;
    Line<float> sorted_weights;
    Line<int32_t> sorted_experts;
    Line<int32_t> count;
    Zeroing zeroing;
    int64_t* bad;

    IdFormat format;
    int tokens;
    Divisor top_k;
    int pairs;
    int experts;
    Divisor tile_size;
    bool keeps_empty_experts;
    int counts; // the length of `count`

    [[nodiscard]] static bool empty() { return false; } // the count is always written
    [[nodiscard]] std::string summary() const;
};

void add_sorting_instances(Table<Sorting>& table);

} // namespace cw::moe
