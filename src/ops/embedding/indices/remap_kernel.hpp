// Remaps one index a thread.
#pragma once

#include "ops/embedding/problem.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::embedding {

struct RemapIndices : KernelDefaults {
    using Arch = AnyChip;
    using Params = Remapping;
    static constexpr int threads = 256;

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const auto& [bags, remap, out, bad_count] = params;
        const int64_t position = block * threads + thread_index();
        if (position >= bags.index_count) return;
        const int64_t index = bags.indices[position];
        const int64_t feature = bags.feature_at(position);
        int64_t row = pruned;
        bool is_bad = true;
        if (is_below(feature, bags.features)) {
            const Range range = remap.range_of(feature);
            row = remap.row_of(range, index);
            const bool is_bounded = remap.kind == Remap::Kind::array && range.length() != 0;
            is_bad = index < 0 || (is_bounded && index >= range.length()) || !out.holds(row);
        }
        out.set(position, out.holds(row) ? row : pruned); // never some other row
        if (bad_count == nullptr) return;
        add_to_counter(bad_count, (is_bad && index != pruned ? 1 : 0) +
                                      count_bad_features(bags, remap, position, bags.index_count));
    }
};

} // namespace cw::embedding
