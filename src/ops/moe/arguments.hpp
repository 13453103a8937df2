// Argument checks that more than one operation makes.
#pragma once

#include "dispatch/arguments.hpp"
#include "ops/moe/routing.hpp"

namespace cw::moe {

template <class T>
Line<T> line_of(const Argument& argument) {
    return {static_cast<T*>(argument.data()), argument.stride(0)};
}

inline TokenRows rows_of(const Argument& argument) {
    return {argument.data(), argument.dtype(), argument.stride(0), argument.stride(1)};
}

inline void check_tile_size(int32_t tile_size) {
    check_range("tile_size", tile_size, 1, INT32_MAX);
    check_limit("tile_size", tile_size, largest_tile);
}

// The four arrays that sorting writes and the product reads.
inline void check_sorted_list(const Argument& ids, const Argument& weights, const Argument& expert_ids,
                              const Argument& count, int tile_size) {
    ids.type(CW_I32).rank(1);
    weights.type(CW_F32).sizes_of(ids);
    expert_ids.type(CW_I32).rank(1);
    if (expert_ids.size(0) < ids.size(0) / tile_size) {
        fail(CW_INVALID_ARGUMENT,
             "sorted_expert_ids.sizes[0] is %" PRId64 ": it must be at least %" PRId64
             ", the tiles of sorted_token_ids",
             expert_ids.size(0), ids.size(0) / tile_size);
    }
    check_range("sorted_count.sizes[0]", count.type(CW_I32).rank(0, 1).size(0), 1, 3);
}

} // namespace cw::moe
