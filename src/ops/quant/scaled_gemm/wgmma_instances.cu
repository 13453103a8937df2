#include "dispatch/product/instances.hpp"
#include "ops/quant/scaled_gemm/problem.hpp"
#include "tile/hopper/scaled_epilogue.hpp"
#include "tile/hopper/wgmma_kernel.hpp"

namespace cw::quant {

template <class Tile>
void add(Table<ScaledProblem>& table, const char* name, std::initializer_list<Split> splits) {
    add_product<Scaled<Tile, KMajor<int8_t>>, Scaled<Tile, KMajor<E4M3, E5M2>>>(table, name, splits);
}

void add_wgmma_instances(Table<ScaledProblem>& table) {
    using enum Split;
    add<WgmmaTile<128, 256, 100, 2>>(table, "wgmma_128x256_cluster2", {none, stream_k});
    add<WgmmaTile<192, 128, 100>>(table, "wgmma_192x128", {none});
    add<WgmmaTile<128, 128, 82, 2>>(table, "wgmma_128x128_cluster2", {none, stream_k});
    add<WgmmaTile<128, 128, 82>>(table, "wgmma_128x128", {none, split_k, stream_k});
    add<WgmmaTile<64, 64, 50>>(table, "wgmma_64x64", {none, split_k});
}

} // namespace cw::quant
