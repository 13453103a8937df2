// Whether two strided views share a byte. Interleaved views of one buffer, such as its even and its odd columns, do
// not.
#pragma once

#include "crosswave/core.h"

namespace cw {

// The views have passed their checks. The problem is NP-hard, so a pair that defeats the search counts as overlapping;
// slices and permutations of one array take a few steps.
bool overlaps(const cw_tensor& first, const cw_tensor& second);

} // namespace cw
