#include "ops/gemm/products.hpp"
#include "tile/hopper/wgmma_kernel.hpp"

namespace cw::gemm {

void add_wgmma_instances(Table<Problem>& table) {
    add_product<SixteenBit<WgmmaTile<128, 256, 100, 2>>>(table, "wgmma_128x256_cluster2", {none, stream_k});
    add_product<SixteenBit<WgmmaTile<128, 256, 100>>>(table, "wgmma_128x256", {none, split_k, stream_k});
    add_product<SixteenBit<WgmmaTile<128, 192, 99>>>(table, "wgmma_128x192", {none});
    add_product<SixteenBit<WgmmaTile<128, 128, 95>>>(table, "wgmma_128x128", {none, split_k});
    add_product<SixteenBit<WgmmaTile<64, 128, 85>>>(table, "wgmma_64x128", {none, split_k});
    add_product<SixteenBit<WgmmaTile<64, 64, 55>>>(table, "wgmma_64x64", {none, split_k});
}

} // namespace cw::gemm
