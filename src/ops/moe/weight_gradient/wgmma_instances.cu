#include "dispatch/product/instances.hpp"
#include "ops/moe/weight_gradient/problem.hpp"
#include "tile/hopper/wgmma_kernel.hpp"

namespace cw::moe {

void add_wgmma_instances(Table<WeightGradientProblem>& table) {
    add_product<RaggedSixteenBit<WgmmaTile<128, 256, 100, 2>>>(table, "wgmma_128x256_cluster2", {Split::none});
    add_product<RaggedSixteenBit<WgmmaTile<128, 256, 93>>>(table, "wgmma_128x256", {Split::none});
}

} // namespace cw::moe
