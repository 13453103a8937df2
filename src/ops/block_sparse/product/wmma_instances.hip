#include "ops/block_sparse/product/products.hpp"

namespace cw::block_sparse {

void add_wmma_instances(Table<Problem>& table) {
    add<SixteenBit<RowTile<Wmma, 16, 128, 1, 4, 6, 35>>>(table, "wmma_16x128");
    add<SixteenBit<RowTile<Wmma, 32, 128, 1, 4, 6, 50>>>(table, "wmma_32x128");
    add<SixteenBit<RowTile<Wmma, 64, 128, 2, 4, 3, 55>>>(table, "wmma_64x128");
    add<SixteenBit<WmmaMedium>>(table, "wmma_128x128");
    add<Strided<RowTile<Wmma, 64, 128, 2, 4, 2, 15>, BFloat16, Half>>(table, "wmma_64x128_strided");
}

} // namespace cw::block_sparse
