#include "dispatch/product/instances.hpp"
#include "ops/moe/gemm/problem.hpp"
#include "ops/moe/gemm/wgmma_parts.hpp"
#include "tile/hopper/wgmma_kernel.hpp"

namespace cw::moe {

void add_wgmma_instances(Table<GemmProblem>& table) {
    add_product<SixteenBit<WgmmaTile<128, 256, 100, 2>>>(table, "wgmma_128x256_cluster2", {Split::none});
    add_product<SixteenBit<WgmmaTile<128, 256, 93>>>(table, "wgmma_128x256", {Split::none});
}

} // namespace cw::moe
