// Which bags a block pools.
//
// Blocks take the features in turn, which keeps one table's hot rows in the caches. But a feature whose bags are much
// longer than the rest would leave the device waiting for its last blocks, and only the device knows the lengths.
// So each block looks at the last wave's worth of features, and the heavy ones go first, in smaller tiles.
#pragma once

#include "ops/embedding/bags.hpp"
#include "platform/device/lane_votes.hpp"
#include "tile/wave.hpp"

namespace cw::embedding {

struct Tiling {
    int bags;      // at most a block's threads
    int64_t count; // of a feature
};

// A tile has no bags if the block is one too many.
struct Place {
    int64_t feature;
    int64_t first_sample;
    int bags;
    int part;
};

struct Schedule {
    Tiling light;
    Tiling heavy;
    int64_t heavy_indices; // a feature with more is heavy
    int most_heavy;        // that the grid has room for
    int parts;             // blocks that share each bag

    [[nodiscard]] int64_t blocks(int64_t features) const {
        return (features * light.count + most_heavy * (heavy.count - light.count)) * parts;
    }

    // The whole wave calls this.
    template <int WaveSize>
    [[nodiscard]] CW_DEVICE Place locate(const Bags& bags, int64_t block) const {
        int part = 0;
        if (parts > 1) {
            part = static_cast<int>(block) % parts;
            block = static_cast<int>(block) / parts;
        }

        const int lane = lane_index<WaveSize>();
        const int64_t first_seen = larger<int64_t>(0, bags.features - WaveSize);
        uint64_t heavy_lanes = 0;
        if (most_heavy != 0) {
            const int64_t bag = smaller(first_seen + lane, bags.features) * bags.batch;
            const auto length =
                static_cast<uint64_t>(bags.offsets[smaller(bag + bags.batch, bags.count)]) - bags.offsets[bag];
            heavy_lanes = ballot(length > static_cast<uint64_t>(heavy_indices));
            if (count_votes(heavy_lanes) > most_heavy) heavy_lanes = 0;
        }

        const int64_t heavy_blocks = count_votes(heavy_lanes) * heavy.count;
        const bool is_heavy = block < heavy_blocks;
        const Tiling tiling = is_heavy ? heavy : light;
        if (!is_heavy) block -= heavy_blocks;
        int64_t feature = block / tiling.count;
        const int64_t first_sample = (block - feature * tiling.count) * tiling.bags;
        if (heavy_lanes != 0 && (is_heavy || feature >= first_seen)) {
            // Among its kind, the feature is the lane with that many before it.
            const uint64_t kind = is_heavy ? heavy_lanes : ~heavy_lanes;
            const int before = static_cast<int>(is_heavy ? feature : feature - first_seen);
            feature = first_seen + count_votes(ballot(count_votes(kind << (63 - lane)) <= before));
        }
        if (feature >= bags.features) return {};
        return {feature, first_sample, static_cast<int>(smaller<int64_t>(bags.batch - first_sample, tiling.bags)),
                part};
    }
};

} // namespace cw::embedding
