// Faults of a request as a whole, which no thread meets while it reads its own bag. The caller is one of `threads`
// that share the search, and each function returns the number that it found.
#pragma once

#include "ops/embedding/remap.hpp"

namespace cw::embedding {

// Features whose offsets, or remap offsets, fall or leave their tensor.
CW_DEVICE int64_t count_bad_features(const Bags& bags, const Remap& remap, int64_t thread, int64_t threads) {
    const auto is_within = [](int64_t begin, int64_t end, int64_t size)
                               CW_INLINE_LAMBDA { return begin >= 0 && begin <= end && end <= size; };
    int64_t faults = 0;
    CW_NO_UNROLL
    for (int64_t feature = thread; feature < bags.features; feature += threads) {
        const bool is_sound =
            is_within(bags.feature_start(feature), bags.feature_start(feature + 1), bags.index_count) &&
            is_within(remap.offsets.value_or(feature, 0), remap.offsets.value_or(feature + 1, 0), remap.size);
        faults += is_sound ? 0 : 1;
    }
    return faults;
}

// Indices before the first bag or after the last. Those that are -1 are padding.
CW_DEVICE int64_t count_indices_in_no_bag(const Bags& bags, int64_t thread, int64_t threads) {
    const int64_t first = clamped(bags.offsets[0], 0, bags.index_count);
    const int64_t in_bags = clamped(bags.offsets[bags.count], first, bags.index_count) - first;
    int64_t faults = 0;
    CW_NO_UNROLL
    for (int64_t item = thread; item < bags.index_count - in_bags; item += threads) {
        faults += bags.indices[item < first ? item : item + in_bags] != pruned ? 1 : 0;
    }
    return faults;
}

// What only CW_BAD_INDEX_STRICT counts, in extra blocks at the end of the lookup's launch. It has its own copy of
// their arguments, as sharing those costs the lookup registers.
struct StrictCheck {
    Bags bags;
    Remap remap;
    Strided<int32_t> column_offsets; // absent with no pooling
    int64_t* bad_count;
    int columns;
    int blocks;
    int64_t first_block;

    CW_DEVICE void run(int64_t block, int block_threads) const {
        const int64_t thread = (block - first_block) * block_threads + thread_index();
        const int64_t threads = blocks * block_threads;
        const bool leaves_columns = thread == 0 && (column_offsets.value_or(0, 0) != 0 ||
                                                    column_offsets.value_or(bags.features, columns) != columns);
        add_to_counter(bad_count, count_bad_features(bags, remap, thread, threads) +
                                      count_indices_in_no_bag(bags, thread, threads) + (leaves_columns ? 1 : 0));
    }
};

} // namespace cw::embedding
