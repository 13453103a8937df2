// Hopper, for blocks whose sides are multiples of 64.
#include "ops/block_sparse/product/products.hpp"
#include "ops/block_sparse/product/wgmma_parts.hpp"
#include "tile/hopper/wgmma_kernel.hpp"

namespace cw::block_sparse {

template <int M>
using OnHopper = OfBlocks<WgmmaTile<M, 256, 100>, KMajor<BFloat16, Half>, EitherMajor<BFloat16, Half>>;

void add_wgmma_instances(Table<Problem>& table) {
    add_product<OnHopper<64>>(table, "wgmma_64x256", {Split::balanced});
    add_product<OnHopper<128>>(table, "wgmma_128x256", {Split::balanced});
}

} // namespace cw::block_sparse
