// True f32 on the chips of wave 32, whose matrix cores do not take it.
#include "ops/block_sparse/product/products.hpp"

namespace cw::block_sparse {

void add_fma_instances(Table<Problem>& table) {
    add<Aligned<RowTile<Fma<32>, 16, 64, 1, 4, 3, 30>, float>>(table, "fma_f32_16x64");
    add<Aligned<RowTile<Fma<32>, 64, 128, 2, 4, 1, 55>, float>>(table, "fma_f32_64x128");
    add<Strided<RowTile<Fma<32>, 32, 128, 2, 4, 1, 20>, float>>(table, "fma_f32_32x128_strided");
}

} // namespace cw::block_sparse
