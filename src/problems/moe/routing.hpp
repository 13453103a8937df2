// Random choices of experts, and their sorted list written from the definition.
#pragma once

#include <algorithm>
#include <numeric>

#include "problems/problem.hpp"

namespace problems::moe {

inline int32_t small_size(Setup& setup, const std::string& key, int64_t fallback,
                          const std::vector<Setup::Axis>& axes = {}) {
    const int64_t size = setup.size(key, fallback, axes);
    if (size > INT32_MAX) throw BadInput(key + " is " + std::to_string(size) + ": it must be below 2^31");
    return static_cast<int32_t>(size);
}

// By the keys `routing`, `unrouted` and `bad`.
inline Array random_choices(Setup& setup, Random& random, cw_dtype dtype, int64_t tokens, int64_t top_k,
                            int64_t experts) {
    Options& options = setup.options;
    const std::string routing = options.choice("routing", {"uniform", "skewed", "last"});
    const double unrouted = options.number("unrouted", 0);
    const double bad = options.number("bad", 0);
    const int64_t far = dtype == CW_I64 ? int64_t{1} << 32 : INT32_MAX;
    Array ids(dtype, {tokens, top_k});
    for (int64_t pair = 0; pair < ids.count() && !setup.shapes_only; ++pair) {
        const auto is_taken = [&](int64_t expert) {
            for (int64_t earlier = pair - pair % top_k; earlier < pair; ++earlier) {
                if (ids.integer_at(earlier) == expert) return true;
            }
            return false;
        };
        int64_t expert = experts - 1;
        if (experts != 0 && routing == "skewed") {
            expert = static_cast<int64_t>(std::pow(random.uniform(0, 1), 4) * static_cast<double>(experts));
        } else if (experts != 0 && routing == "uniform") {
            do expert = random.integer(0, experts - 1);
            while (top_k <= experts && is_taken(expert));
        }
        if (random.chance(unrouted)) expert = -1;
        if (random.chance(bad)) expert = random.pick<int64_t>({experts, -2, far, far - 1, -far});
        ids.set_integer(pair, expert);
    }
    return ids;
}

struct SortedList {
    std::vector<int32_t> ids;
    std::vector<double> weights;
    std::vector<int32_t> experts;
    int64_t bad_ids = 0;
};

// `mask` may be null. Of `args`, only the numbers are read.
inline SortedList sort_by_expert(const cw_moe_sorting_args& args, const Array& ids, const Array& weights,
                                 const Array* mask, int64_t live_tokens) {
    const int64_t tokens = ids.sizes()[0];
    const int64_t top_k = ids.sizes()[1];
    SortedList list;
    std::vector<std::vector<int64_t>> pairs_of(args.experts);
    for (int64_t pair = 0; pair < live_tokens * top_k; ++pair) {
        const int64_t expert = ids.integer_at(pair);
        if (expert >= 0 && expert < args.experts) {
            pairs_of[expert].push_back(pair);
        } else if (expert != -1) {
            ++list.bad_ids;
        }
    }

    const auto append = [&](int64_t token, int64_t slot, double weight) {
        int64_t id = token;
        if (args.id_format == CW_MOE_IDS_PACKED) id = slot << 24 | token;
        if (args.id_format == CW_MOE_IDS_FLAT) id = token * top_k + (token < tokens ? slot : 0);
        list.ids.push_back(static_cast<int32_t>(id));
        list.weights.push_back(weight);
    };
    int32_t number = 0;
    for (int32_t expert = 0; expert < args.experts; ++expert) {
        if (mask != nullptr && mask->integer_at(expert) == 0) continue;
        for (const int64_t pair : pairs_of[expert]) append(pair / top_k, pair % top_k, weights.at(pair));
        if (pairs_of[expert].empty() && args.keep_empty_experts != 0) append(tokens, top_k, 0);
        while (list.ids.size() % args.tile_size != 0) append(tokens, top_k, 0);
        list.experts.resize(list.ids.size() / args.tile_size, number++);
    }
    return list;
}

inline int64_t capacity_of(cw_moe_sorting_args args, int64_t tokens, int64_t top_k) {
    args.topk_ids = crosswave::tensor(nullptr, CW_I32, {tokens, top_k});
    int64_t entries = 0;
    crosswave::check(cw_moe_sorting_capacity(&args, &entries));
    return entries;
}

// A counter that starts above 0 shows that calls add to it.
constexpr int64_t counted_before = 5;

inline Array one_integer(cw_dtype dtype, int64_t value) {
    Array array(dtype, {1});
    array.set_integer(0, value);
    return array;
}

} // namespace problems::moe
