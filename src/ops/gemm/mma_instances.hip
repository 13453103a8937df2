#include "ops/gemm/products.hpp"

namespace cw::gemm {

// 144 KiB of shared memory: the data-centre chips have it.
struct MmaLarge : Tile<Mma, 128, 256, 2, 4> {
    static constexpr int steps_in_flight = 2;
    static constexpr double efficiency = 0.9;
};

// For the others' 99 KiB, where the medium tile has a compute unit to itself and so only one wave a scheduler. Their
// slower tensor cores make one step in flight enough.
struct MmaLargeShallow : Tile<Mma, 128, 256, 2, 4> {
    static constexpr double efficiency = 0.87;
};

void add_mma_instances(Table<Problem>& table) {
    add_product<SixteenBit<MmaLarge>>(table, "mma_128x256", {none, stream_k});
    add_product<SixteenBit<MmaLargeShallow>>(table, "mma_128x256_shallow", {none, stream_k});
    add_product<SixteenBit<MmaMedium>>(table, "mma_128x128", {none, split_k, stream_k});
    add_product<FewRows<MmaFewRows>>(table, "mma_32x64", {none, split_k});
    add_product<Strided<SmallTile<Mma, 4, 10>>>(table, "mma_64x64_strided", {none, split_k});
}

} // namespace cw::gemm
