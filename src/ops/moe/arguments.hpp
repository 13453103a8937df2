// Argument checks that more than one operation makes.
#pragma once

#include "dispatch/arguments.hpp"
#include "ops/moe/sorted_list.hpp"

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

// Of [tokens, columns], or of [tokens, top_k, columns].
inline int64_t slot_stride_of(const Argument& rows, int top_k) {
    if (rows.axes() == 2) return 0;
    return rows.axis_size(1, top_k, "top_k").stride(1);
}

// The list as the input of a product.
struct ListArguments {
    Argument ids, weights, expert_ids, count;
    int top_k, tile_size;

    template <class Args>
    ListArguments(const Args& args, const Checks& checks)
        : ids(checks.input("sorted_token_ids", args.sorted_token_ids)),
          weights(checks.optional_input("sorted_weights", args.sorted_weights)),
          expert_ids(checks.input("sorted_expert_ids", args.sorted_expert_ids)),
          count(checks.input("sorted_count", args.sorted_count)), top_k(args.top_k), tile_size(args.tile_size) {
        check_sorted_list(ids, weights, expert_ids, count, tile_size);
    }

    [[nodiscard]] SortedList describe(int64_t tokens, int64_t experts) const {
        check_limit("the number of tokens", tokens, most_tokens);
        check_limit("top_k", top_k, most_slots);
        check_limit("sorted_token_ids.sizes[0]", ids.size(0), most_entries);
        const int64_t tiles = std::min(expert_ids.size(0), divide_up(ids.size(0), tile_size));
        return {.ids = line_of<uint32_t>(ids),
                .weights = line_of<float>(weights),
                .expert_ids = line_of<int32_t>(expert_ids),
                .count = line_of<int32_t>(count),
                .capacity = static_cast<int>(std::min(ids.size(0), tiles * tile_size)),
                .tile_size = Divisor::of(tile_size),
                .tokens = static_cast<int>(tokens),
                .top_k = top_k,
                .experts = static_cast<int>(experts),
                .has_weights = weights.present(),
                .counts = static_cast<int>(count.size(0))};
    }
};

} // namespace cw::moe
