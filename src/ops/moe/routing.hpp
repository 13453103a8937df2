// What the three operations share: their limits, the packed id, and views of small arrays.
#pragma once

#include "crosswave/moe.h"
#include "tile/sequences/indices.hpp"

namespace cw::moe {

// A packed id is slot << 24 | token, and padding takes the value after the last of each.
constexpr int slot_shift = 24;
constexpr int most_tokens = (1 << slot_shift) - 1;
constexpr int most_slots = 255;
constexpr int most_experts = 1024; // of gating and sorting, which hold them all on chip
constexpr int most_entries = 1 << 30;
constexpr int largest_tile = 1 << 20;

template <class T>
struct Line {
    T* data;
    int64_t stride;

    [[nodiscard]] CW_DEVICE T* at(int64_t index) const { return data + index * stride; }
    [[nodiscard]] CW_DEVICE T read(int64_t index) const { return load_constant<T>(at(index)); }
    CW_DEVICE void write(int64_t index, T value) const { *at(index) = value; }
};

// [tokens][columns], with strides in elements.
struct TokenRows {
    void* data;
    cw_dtype dtype;
    int64_t token_stride;
    int64_t column_stride;

    [[nodiscard]] CW_DEVICE int64_t offset(int64_t token, int column) const {
        return token * token_stride + column * column_stride;
    }
    template <class T>
    [[nodiscard]] CW_DEVICE T* at(int64_t token, int column) const {
        return static_cast<T*>(data) + offset(token, column);
    }
};

} // namespace cw::moe
