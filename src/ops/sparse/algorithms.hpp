// The platform's scan and sort, compiled once for the family.
#pragma once

#include "ops/sparse/problem.hpp"

namespace cw::sparse {

// Contiguous arrays of one width, with no negative element. A sort may exchange each with its spare.
struct SortArrays {
    Indices keys;
    Indices payloads;
    Indices spare_keys;
    Indices spare_payloads;
};

size_t sort_scratch_bytes(int64_t count);
// Stable.
void sort_by_key(const Queue& queue, SortArrays& arrays, int64_t count, int64_t largest_key, void* scratch);

size_t scan_scratch_bytes(int64_t count);
void exclusive_sums(const Queue& queue, const int64_t* terms, int64_t* sums, int64_t count, void* scratch);

} // namespace cw::sparse
