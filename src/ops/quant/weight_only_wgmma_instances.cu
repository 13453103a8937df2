#include "ops/quant/weight_only_plan.hpp"
#include "ops/quant/weight_only_wgmma_product.hpp"

namespace cw::quant {

template <int M, int Steps, int Resident, int EfficiencyPercent>
struct WeightWgmmaTiling {
    template <int Bits>
    using Kernel = PersistentKernel<WeightWgmma<M, Steps, Resident, Bits>>;
    using Arch = Hopper;
    static constexpr int shared_bytes = std::max(shared_bytes_of<Kernel<4>>, shared_bytes_of<Kernel<8>>);

    static WeightOnlyProfile profile(const Device& /*device*/) {
        return {{.m = M,
                 .n = panel_columns,
                 .k = Steps * packed_step,
                 .resident = Resident,
                 .steps_in_flight = Kernel<4>::stages - 1,
                 .efficiency = EfficiencyPercent / 100.0,
                 .persistent = true},
                Access::boxes};
    }

    static void multiply(const Queue& queue, const WeightOnlyProblem& problem, const WeightOnlyPlan& plan) {
        (problem.weights.bits == 4 ? launch_for<4> : launch_for<8>)(queue, problem, plan);
    }

  private:
    template <int Bits>
    static void launch_for(const Queue& queue, const WeightOnlyProblem& problem, const WeightOnlyPlan& plan) {
        launch<Kernel<Bits>>(queue, {plan.tiles.blocks},
                             {BoxSource<M>::make(plan.a.view, Major::k, 1), problem.weights, plan.tiles.schedule,
                              plan.partials, problem.epilogue, static_cast<int>(plan.tiles.blocks)});
    }
};

void add_weight_only_wgmma_instances(Table<WeightOnlyProblem>& table) {
    constexpr Split split_k = Split::split_k;
    constexpr Split stream_k = Split::stream_k;
    add_rows<WeightWgmmaTiling<256, 1, 1, 95>, split_k, stream_k>(table, "wgmma_256x128");
    add_rows<WeightWgmmaTiling<128, 2, 1, 85>, split_k, stream_k>(table, "wgmma_128x128");
    add_rows<WeightWgmmaTiling<64, 1, 2, 70>, split_k, stream_k>(table, "wgmma_64x128");
    add_rows<WeightWgmmaTiling<16, 2, 3, 30>, split_k, stream_k>(table, "wgmma_16x128");
}

} // namespace cw::quant
