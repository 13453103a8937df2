#include "dispatch/product/instances.hpp"
#include "ops/conv/problem.hpp"
#include "ops/conv/wgmma_parts.hpp"
#include "tile/hopper/wgmma_kernel.hpp"

namespace cw::conv {

template <class Tile>
void add(Table<Problem>& table, const char* name, std::initializer_list<Split> splits) {
    add_product<Convolution<Tile, int8_t>, Convolution<Tile, BFloat16, Half>>(table, name, splits);
}

void add_wgmma_instances(Table<Problem>& table) {
    using enum Split;
    add<WgmmaTile<128, 256, 100, 2>>(table, "wgmma_128x256_cluster2", {none, stream_k});
    add<WgmmaTile<192, 128, 90>>(table, "wgmma_192x128", {none});
    add<WgmmaTile<128, 128, 85>>(table, "wgmma_128x128", {none, split_k});
    add<WgmmaTile<128, 64, 60>>(table, "wgmma_128x64", {none, split_k});
}

} // namespace cw::conv
