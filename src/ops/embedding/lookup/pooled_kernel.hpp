// Pools a tile of one feature's bags. The row type is uniform across a block, so one launch serves them all.
//
// Short bags come first, a group of lanes each. Then all the block's groups share each long bag.
#pragma once

#include "ops/embedding/lookup/bag_sum.hpp"
#include "platform/device/compiler_age.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::embedding {

template <int WaveSize>
struct PooledLookup : KernelDefaults {
    using Arch = Wave<WaveSize>;
    static constexpr int threads = 4 * WaveSize;
    static constexpr int resident_blocks = WaveSize == 64 ? 4 : compiler_is_older ? 5 : 7;
    using SharedStorage = StagedTile<WaveSize, threads>;

    struct Params {
        Lookup lookup;
        Schedule schedule;
        StrictCheck check;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& tile, int64_t block) {
        if (block >= params.check.first_block) [[unlikely]]
            return params.check.run(block, threads);
        tile.stage(params.lookup, params.schedule, block);
        if (tile.dimension == 0) return;
        if (tile.is_plain) pool_plain_bags(params.lookup, tile);
        if (!tile.is_plain || tile.has_long_bag()) pool_other_bags(params.lookup, tile);
    }

  private:
    using PlainSum = BagSum<SharedStorage, 24, true>;
    using AnySum = BagSum<SharedStorage, 12, false>;

    // The common case, apart because a bag of one or two indices costs little more than its bookkeeping.
    static CW_DEVICE void pool_plain_bags(const Lookup& lookup, SharedStorage& tile) {
        CW_NO_UNROLL
        for (int bag = tile.group.index(); ballot(bag < tile.bag_count) != 0; bag += tile.group.count_in(threads)) {
            const int length = tile.short_length(bag);
            const Sums sums = PlainSum::of(lookup, tile, length > 0 ? tile.bags[bag].begin : 0, length, 0, true);
            if (tile.short_length(bag) < 0) continue;
            const LaneValues values = sums.total(tile.factors[bag]);
            const int64_t offset = tile.out_offset + bag * lookup.out.row_stride;
            if (tile.has_whole_runs) {
                lookup.out.write_whole_runs(offset, tile.dimension, tile.group.runs(0), values);
            } else {
                lookup.out.write_floats(offset, tile.dimension, tile.group.runs(0), values);
            }
        }
    }

    // One loop serves short and long bags, so that the code for every row format is there only once.
    static CW_DEVICE void pool_other_bags(const Lookup& lookup, SharedStorage& tile) {
        constexpr int long_turns = 2 * threads; // turn long_turns + b is long bag b's
        CW_NO_UNROLL
        for (int turn = tile.is_plain ? long_turns : tile.group.index();;) {
            if (ballot(turn < tile.bag_count) == 0) {
                turn = long_turns + tile.next_long_bag(larger(turn - long_turns, 0));
                if (turn == long_turns + tile.bag_count) return;
            }
            const bool together = turn >= long_turns;
            const int bag = turn & (long_turns - 1);
            const bool writes = together ? tile.group.index() == 0 : tile.short_length(bag) >= 0;

            const auto locate = [&]()
                                    CW_INLINE_LAMBDA { return tile.out_offset + opaque(bag) * lookup.out.row_stride; };
            const auto compute = [&](int pass, bool counts) CW_INLINE_LAMBDA {
                Range positions = together || writes ? tile.bags[opaque(bag)] : Range{};
                if (together) {
                    const int64_t share = divide_up(positions.length() << tile.group.log_lanes, threads);
                    positions = positions.piece(tile.group.index(), share);
                }
                const Sums sums =
                    AnySum::of(lookup, tile, positions.begin, static_cast<int>(positions.length()), pass, counts);
                LaneValues values = sums.total(tile.factors[opaque(bag)]);
                if (together) add_up_groups(values, tile.group, tile.partial_sums);
                return values;
            };
            lookup.out.template write<WaveSize>(locate, tile.dimension, tile.group, writes, compute);
            turn += together ? 1 : tile.group.count_in(threads);
        }
    }
};

} // namespace cw::embedding
