#include "ops/block_sparse/product/products.hpp"

namespace cw::block_sparse {

void add_mfma_instances(Table<Problem>& table) {
    // Bound by the L2. The LDS has room for three blocks, and each keeps two steps in flight.
    add<SixteenBit<RowTile<Mfma<>, 16, 128, 1, 2, 3, 30, 2>>>(table, "mfma_16x128");
    add<SixteenBit<RowTile<Mfma<>, 32, 128, 1, 2, 3, 45, 2>>>(table, "mfma_32x128");
    add<SixteenBit<RowTile<Mfma<>, 64, 128, 2, 2, 2, 55>>>(table, "mfma_64x128");
    // Two waves a SIMD. With its list of sub-blocks, a tile of 128 x 128 would not fit the LDS twice.
    add<SixteenBit<RowTile<Mfma<>, 128, 256, 2, 4, 1, 70>>>(table, "mfma_128x256");
    add<Strided<RowTile<Mfma<>, 64, 128, 2, 2, 2, 10>, BFloat16, Half>>(table, "mfma_64x128_strided");
    add<Aligned<RowTile<Mfma<>, 16, 64, 1, 2, 5, 60>, float>>(table, "mfma_f32_16x64");
    add<Aligned<RowTile<Mfma<>, 64, 128, 2, 2, 2, 80>, float>>(table, "mfma_f32_64x128");
    add<Strided<RowTile<Mfma<>, 32, 128, 2, 2, 2, 25>, float>>(table, "mfma_f32_32x128_strided");
}

} // namespace cw::block_sparse
