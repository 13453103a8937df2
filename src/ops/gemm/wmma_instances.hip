#include "ops/gemm/products.hpp"

namespace cw::gemm {

void add_wmma_instances(Table<Problem>& table) {
    add_product<SixteenBit<WmmaMedium>>(table, "wmma_128x128", {none, split_k, stream_k});
    add_product<FewRows<WmmaFewRows>>(table, "wmma_16x64", {none, split_k});
    add_product<Strided<SmallTile<Wmma, 4, 15>>>(table, "wmma_64x64_strided", {none, split_k});
}

} // namespace cw::gemm
