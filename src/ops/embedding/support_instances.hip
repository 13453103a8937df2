// The operations around the lookup. One instance each takes any problem.
#include "dispatch/rates.hpp"
#include "ops/embedding/conversion/dequantize_kernel.hpp"
#include "ops/embedding/conversion/quantize_kernel.hpp"
#include "ops/embedding/indices/bounds_kernels.hpp"
#include "ops/embedding/indices/remap_kernel.hpp"

namespace cw::embedding {
namespace {

struct GeneralRemap {
    using Arch = AnyChip;

    static Offer assess(const Device& /*device*/, const Remapping& /*remapping*/) { return Offer::accept(launch_cost); }

    static void launch(const Queue& queue, const Remapping& remapping, void* /*workspace*/) {
        cw::launch<RemapIndices>(queue, {divide_up(remapping.bags.index_count, RemapIndices::threads)}, remapping);
    }
};

struct GeneralBounds {
    using Arch = AnyChip;

    static Offer assess(const Device& /*device*/, const BoundsCheck& /*check*/) {
        return Offer::accept(3 * launch_cost, OffsetScan::most_blocks * sizeof(int64_t));
    }

    static void launch(const Queue& queue, const BoundsCheck& check, void* workspace) {
        const Bags& bags = check.bags;
        const int64_t stretch =
            std::max<int64_t>(2, divide_up(bags.count, OffsetScan::most_blocks * OffsetScan::threads));
        const Grid grid = {std::max<int64_t>(1, divide_up(bags.count, stretch * OffsetScan::threads))};
        const OffsetScan::Params params = {check, stretch, static_cast<int64_t*>(workspace)};
        cw::launch<FindOffsetMaxima>(queue, grid, params); // also clears the warning
        if (bags.count == 0) return;
        cw::launch<RepairOffsets>(queue, grid, params);
        cw::launch<RepairIndices>(
            queue, {divide_up(bags.index_count, RepairIndices::threads * RepairIndices::thread_indices)}, check);
    }
};

template <class Kernel>
struct GeneralConversion {
    using Arch = typename Kernel::Arch;

    static Offer assess(const Device& /*device*/, const Conversion& /*conversion*/) {
        return Offer::accept(launch_cost);
    }

    static void launch(const Queue& queue, const Conversion& conversion, void* /*workspace*/) {
        const Group group = Group::for_dimension(conversion.dimension, Arch::wave_size);
        cw::launch<Kernel>(queue, {divide_up(conversion.rows, group.count_in(Kernel::threads))}, {conversion, group});
    }
};

template <int WaveSize>
using GeneralQuantize = GeneralConversion<QuantizeRows<WaveSize>>;

template <int WaveSize>
using GeneralDequantize = GeneralConversion<DequantizeRows<WaveSize>>;

} // namespace

void add_remap_instances(Table<Remapping>& table) { table.add<GeneralRemap>("general"); }

void add_bounds_instances(Table<BoundsCheck>& table) { table.add<GeneralBounds>("general"); }

void add_quantize_instances(Table<Conversion>& table) { table.add_for_each_wave_size<GeneralQuantize>("general"); }

void add_dequantize_instances(Table<Conversion>& table) { table.add_for_each_wave_size<GeneralDequantize>("general"); }

} // namespace cw::embedding
