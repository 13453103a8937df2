// Row types, widths, alignments and index types are switches inside the kernels, so these differ only in how they
// deal out the work. The host knows the mean bag and the mean dimension, and nothing of any one table.
#include "dispatch/rates.hpp"
#include "ops/embedding/lookup/merge_kernel.hpp"
#include "ops/embedding/lookup/pooled_kernel.hpp"
#include "ops/embedding/lookup/unpooled_kernel.hpp"

namespace cw::embedding {
namespace {

constexpr const char* needs_pooling = "it pools, and the pooling mode is none";

// Enough to fill every compute unit.
template <class Kernel>
int64_t resident_blocks(const Device& device) {
    return int64_t{device.compute_units} * Kernel::resident_blocks;
}

Group mean_group(const Device& device, const Lookup& lookup) {
    return Group::for_dimension(divide_up<int64_t>(lookup.tables.columns, lookup.bags.features), device.wave_size());
}

template <class Kernel>
Schedule schedule_for(const Device& device, const Lookup& lookup) {
    const Bags& bags = lookup.bags;
    const auto tiling = [&](int64_t tile_bags) {
        return Tiling{static_cast<int>(tile_bags), divide_up(bags.batch, tile_bags)};
    };
    // A block gets one bag for each of its groups, or fewer if that would leave the device partly idle.
    const int64_t groups = mean_group(device, lookup).count_in(Kernel::threads);
    const int64_t share = divide_up(bags.count, resident_blocks<Kernel>(device));
    if (share <= groups) return {tiling(share), tiling(share), 0, 0, 1};

    // Setting up a tile costs as much as a few short bags, so with blocks to spare a group gets two or four.
    const auto has_spare = [&](int each) {
        return bags.index_count <= 12 * bags.count && share >= 4 * (1 + each / 2) * groups &&
               each * groups <= Kernel::threads;
    };
    const int each = has_spare(4) ? 4 : has_spare(2) ? 2 : 1;
    // Fewer than a third of the features can have over three times the mean.
    const auto most_heavy = static_cast<int>(std::min<int64_t>(bags.features - 1, device.wave_size()) / 3);
    return {tiling(each * groups), tiling(divide_up(each, 2) * groups), 3 * divide_up(bags.index_count, bags.features),
            most_heavy, 1};
}

// A block takes an index a thread in each step, and the steps wait for memory one after another.
template <class Kernel>
double pooling_cost(const Device& device, const Lookup& lookup, int64_t blocks) {
    const auto busy_threads = static_cast<double>(std::min(blocks, resident_blocks<Kernel>(device)) * Kernel::threads);
    return launch_cost + 2 * memory_latency * (1 + static_cast<double>(lookup.bags.index_count) / busy_threads);
}

template <int WaveSize>
struct Pooled {
    using Kernel = PooledLookup<WaveSize>;
    using Arch = typename Kernel::Arch;

    static Offer assess(const Device& device, const Lookup& lookup) {
        if (lookup.pooling == CW_POOLING_NONE) return Offer::refuse(needs_pooling);
        return Offer::accept(pooling_cost<Kernel>(device, lookup, lookup.bags.count));
    }

    static void launch(const Queue& queue, const Lookup& lookup, void* /*workspace*/) {
        const Schedule schedule = schedule_for<Kernel>(queue.device, lookup);
        const int64_t blocks = schedule.blocks(lookup.bags.features);
        const StrictCheck check = lookup.strict_check(blocks);
        cw::launch<Kernel>(queue, {blocks + check.blocks}, {lookup, schedule, check});
    }
};

// For a few very long bags.
template <int WaveSize>
struct PooledSplit {
    using Kernel = PooledLookup<WaveSize>;
    using Arch = typename Kernel::Arch;

    static int parts(const Device& device, const Lookup& lookup) {
        const int64_t steps = lookup.bags.index_count / Kernel::threads;
        return static_cast<int>(
            std::max<int64_t>(2, std::min(resident_blocks<Kernel>(device) / lookup.bags.count, steps)));
    }

    static Offer assess(const Device& device, const Lookup& lookup) {
        if (lookup.pooling == CW_POOLING_NONE) return Offer::refuse(needs_pooling);
        if (2 * lookup.bags.count > resident_blocks<Kernel>(device)) {
            return Offer::refuse("there are enough bags to fill the device");
        }
        const int count = parts(device, lookup);
        return Offer::accept(pooling_cost<Kernel>(device, lookup, count * lookup.bags.count) + 2 * launch_cost,
                             sizeof(float) * count * lookup.bags.batch * lookup.tables.columns);
    }

    static void launch(const Queue& queue, const Lookup& lookup, void* workspace) {
        const Tiling single = {1, lookup.bags.batch};
        const Schedule schedule = {single, single, 0, 0, parts(queue.device, lookup)};
        Lookup partial = lookup;
        partial.out = {workspace, CW_F32, lookup.tables.columns, 1};
        const int64_t blocks = schedule.blocks(lookup.bags.features);
        const StrictCheck check = lookup.strict_check(blocks);
        cw::launch<Kernel>(queue, {blocks + check.blocks}, {partial, schedule, check});
        cw::launch<MergeParts<WaveSize>>(queue, {lookup.bags.count},
                                         {lookup, static_cast<float*>(workspace), schedule.parts});
    }
};

template <int WaveSize>
struct Unpooled {
    using Kernel = UnpooledLookup<WaveSize>;
    using Arch = typename Kernel::Arch;

    static Offer assess(const Device& /*device*/, const Lookup& lookup) {
        return lookup.pooling == CW_POOLING_NONE ? Offer::accept(launch_cost) : Offer::refuse("it does not pool");
    }

    static void launch(const Queue& queue, const Lookup& lookup, void* /*workspace*/) {
        const Group group = Group::for_dimension(lookup.tables.columns, WaveSize);
        const int64_t share = lookup.bags.index_count / (resident_blocks<Kernel>(queue.device) * Kernel::waves);
        const auto positions = static_cast<int>(std::clamp<int64_t>(share, group.count_in(WaveSize), WaveSize));
        const int64_t blocks = divide_up(lookup.bags.index_count, positions * Kernel::waves);
        const StrictCheck check = lookup.strict_check(blocks);
        cw::launch<Kernel>(queue, {blocks + check.blocks}, {lookup, group, positions, check});
    }
};

} // namespace

void add_lookup_instances(Table<Lookup>& table) {
    table.add_for_each_wave_size<Pooled>("pooled");
    table.add_for_each_wave_size<PooledSplit>("pooled_split");
    table.add_for_each_wave_size<Unpooled>("unpooled");
}

} // namespace cw::embedding
