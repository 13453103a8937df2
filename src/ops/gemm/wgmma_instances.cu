// Hopper. A .cu file is built by the cuda back end alone.
#include "ops/gemm/plan.hpp"
#include "ops/gemm/wgmma_product.hpp"

namespace cw::gemm {

template <int M, int N, int Cluster, int EfficiencyPercent>
struct WgmmaTiling {
    using Kernel = PersistentKernel<WgmmaProduct<M, N, Cluster>>;
    using Arch = Hopper;
    static constexpr int shared_bytes = shared_bytes_of<Kernel>;

    static KernelProfile profile(const Device& /*device*/) {
        return {{.m = M * Cluster,
                 .n = N,
                 .k = step_depth<Half>,
                 .cluster = Cluster,
                 .steps_in_flight = Kernel::stages - 1,
                 .efficiency = EfficiencyPercent / 100.0,
                 .persistent = true},
                Inputs::sixteen_bit,
                Access::boxes};
    }

    static void multiply(const Queue& queue, const Problem& problem, const Plan& plan) {
        launch<Kernel>(queue, {plan.tiles.blocks, Cluster},
                       {BoxSource<M>::make(plan.a.view, plan.a.major, problem.batches),
                        BoxSource<N / Cluster>::make(plan.b.view, plan.b.major, problem.batches),
                        BoxOutput::make(problem.epilogue, problem.batches), plan.tiles.schedule, plan.partials,
                        problem.epilogue, static_cast<int>(plan.tiles.blocks / Cluster), problem.dtype == CW_F16});
    }
};

void add_wgmma_instances(Table<Problem>& table) {
    add_rows<WgmmaTiling<128, 256, 2, 100>, Split::stream_k>(table, "wgmma_128x256_cluster2");
    add_rows<WgmmaTiling<128, 256, 1, 100>, Split::split_k, Split::stream_k>(table, "wgmma_128x256");
    add_rows<WgmmaTiling<128, 128, 1, 95>, Split::split_k>(table, "wgmma_128x128");
    add_rows<WgmmaTiling<64, 128, 1, 85>, Split::split_k>(table, "wgmma_64x128");
}

} // namespace cw::gemm
