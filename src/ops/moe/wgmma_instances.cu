#include "ops/moe/wgmma_product.hpp"

namespace cw::moe {

template <int Cluster>
struct WgmmaTiling {
    using Kernel = PersistentKernel<WgmmaGrouped<Cluster>>;
    using Arch = Hopper;
    static constexpr int shared_bytes = shared_bytes_of<Kernel>;

    static KernelProfile profile(const Device& /*device*/) {
        return {{.m = wgmma_rows * Cluster,
                 .n = wgmma_columns,
                 .k = step_depth<Half>,
                 .cluster = Cluster,
                 .steps_in_flight = Kernel::stages - 1,
                 .efficiency = Cluster > 1 ? 1 : 0.93,
                 .persistent = true},
                Access::boxes};
    }

    static void multiply(const Queue& queue, const Plan& plan) {
        const auto& [strips, schedule, a, weight, gate, epilogue, index, blocks, bad] = plan.params;
        const SortedList& list = strips.list;
        const MatrixView rows{a.first.data, list.capacity, a.depth, 0, a.entry_stride, 1};
        using HalfTile = BoxSource<wgmma_columns / 2>;
        launch<Kernel>(
            queue, {blocks, Cluster},
            {BoxSource<wgmma_rows>::make(rows, Major::k, 1),
             {HalfTile::make(gate, plan.major, list.experts), HalfTile::make(weight, plan.major, list.experts)},
             strips,
             {strips.joined_count, schedule.order},
             plan.addresses,
             static_cast<char*>(epilogue.terms.first.data),
             epilogue.columns,
             blocks / Cluster,
             epilogue.activation,
             epilogue.is_gated,
             a.first.dtype == CW_F16,
             epilogue.terms.first.dtype == CW_F16});
    }
};

void add_wgmma_instances(Table<Product>& table) {
    table.add<Row<WgmmaTiling<2>, Summing::ordered>>("wgmma_128x256_cluster2");
    table.add<Row<WgmmaTiling<1>, Summing::ordered>>("wgmma_128x256");
}

} // namespace cw::moe
