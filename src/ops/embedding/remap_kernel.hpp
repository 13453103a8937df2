// Remaps one index a thread.
#pragma once

#include "ops/embedding/problems.hpp"
#include "platform/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::embedding {

struct RemapIndices : KernelDefaults {
    using Arch = AnyChip;
    using Params = Remapping;
    static constexpr int threads = 256;

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const auto& [bags, remap, out] = params;
        const int64_t position = block * threads + thread_index();
        if (position >= bags.index_count) return;
        const int64_t index = bags.indices[position];
        const int64_t feature = bags.feature_at(position);
        const int64_t row = is_below(feature, bags.features) ? remap.row_of(remap.range_of(feature), index) : pruned;
        out.set(position, out.holds(row) ? row : pruned); // never some other row
    }
};

} // namespace cw::embedding
