#include "ops/quant/scaled_plan.hpp"
#include "ops/quant/scaled_wgmma_product.hpp"

namespace cw::quant {

template <int M, int N, int Cluster, int EfficiencyPercent>
struct ScaledWgmmaTiling {
    template <bool IsInt8>
    using Kernel = PersistentKernel<ScaledWgmma<M, N, Cluster, IsInt8>>;
    using Arch = Hopper;
    static constexpr int shared_bytes = shared_bytes_of<Kernel<true>>;

    static ScaledProfile profile(const Device& /*device*/) {
        return {{.m = M * Cluster,
                 .n = N,
                 .k = step_bytes,
                 .cluster = Cluster,
                 .steps_in_flight = Kernel<true>::stages - 1,
                 .efficiency = EfficiencyPercent / 100.0,
                 .persistent = true},
                Access::boxes,
                Unit::byte_matrix,
                [](cw_dtype a, cw_dtype b) { return a == CW_I8 || (is_ocp(a) && is_ocp(b)); }};
    }

    static void multiply(const Queue& queue, const ScaledProblem& problem, const ScaledPlan& plan) {
        (problem.a_dtype == CW_I8 ? launch_for<true> : launch_for<false>)(queue, problem, plan);
    }

  private:
    static bool is_ocp(cw_dtype dtype) { return dtype == CW_F8_E4M3 || dtype == CW_F8_E5M2; }

    template <bool IsInt8>
    static void launch_for(const Queue& queue, const ScaledProblem& problem, const ScaledPlan& plan) {
        const ScaledEpilogue& epilogue = problem.epilogue;
        launch<Kernel<IsInt8>>(queue, {plan.tiles.blocks, Cluster},
                               {BoxSource<M, 1>::make(plan.a.view, Major::k, 1),
                                BoxSource<N / Cluster, 1>::make(plan.b.view, Major::k, 1),
                                BoxOutput::make(epilogue.dense, 1), plan.tiles.schedule, plan.partials, epilogue,
                                static_cast<int>(plan.tiles.blocks / Cluster),
                                (problem.a_dtype == CW_F8_E5M2 ? 2 : 0) + (problem.b_dtype == CW_F8_E5M2 ? 1 : 0)});
    }
};

void add_scaled_wgmma_instances(Table<ScaledProblem>& table) {
    add_rows<ScaledWgmmaTiling<128, 256, 2, 100>, Split::stream_k>(table, "wgmma_128x256_cluster2");
    add_rows<ScaledWgmmaTiling<192, 128, 1, 100>>(table, "wgmma_192x128");
    add_rows<ScaledWgmmaTiling<128, 128, 2, 82>, Split::stream_k>(table, "wgmma_128x128_cluster2");
    add_rows<ScaledWgmmaTiling<128, 128, 1, 82>, Split::split_k, Split::stream_k>(table, "wgmma_128x128");
    add_rows<ScaledWgmmaTiling<64, 64, 1, 50>, Split::split_k>(table, "wgmma_64x64");
}

} // namespace cw::quant
