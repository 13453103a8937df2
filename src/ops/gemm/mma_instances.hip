#include "ops/gemm/products.hpp"

namespace cw::gemm {

// 144 KiB of shared memory: the A100 and H100 have it, sm_86 and sm_89 do not.
struct MmaLarge : Tile<Mma, 128, 256, 2, 4> {
    static constexpr int steps_in_flight = 2;
    static constexpr double efficiency = 0.9;
};

void add_mma_instances(Table<Problem>& table) {
    add_product<SixteenBit<MmaLarge>>(table, "mma_128x256", {none, stream_k});
    add_product<SixteenBit<MmaMedium>>(table, "mma_128x128", {none, split_k, stream_k});
    add_product<FewRows<MmaFewRows>>(table, "mma_32x64", {none, split_k});
    add_product<Strided<SmallTile<Mma, 4, 10>>>(table, "mma_64x64_strided", {none, split_k});
}

} // namespace cw::gemm
