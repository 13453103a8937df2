#include "ops/block_sparse/product/products.hpp"

namespace cw::block_sparse {

// Low tiles are bound by the L2, which sends a part of B for every block. Several blocks share a unit, so that some
// keep it busy while others look up their rows or store their sums.
template <int M, int N, int WaveRows, int Resident, int EfficiencyPercent>
using MmaTile = RowTile<Mma, M, N, WaveRows, 4 / WaveRows, Resident, EfficiencyPercent, 2>;

// Wide tiles read A half as often, but the short lines of a column-major B cost more than that saves.
template <class Tile>
using Wide = RowMajorB<Tile, BFloat16, Half>;

void add_mma_instances(Table<Problem>& table) {
    add<SixteenBit<MmaTile<16, 128, 1, 4, 40>>>(table, "mma_16x128");
    add<Wide<MmaTile<16, 256, 1, 2, 44>>>(table, "mma_16x256");
    add<SixteenBit<MmaTile<32, 128, 1, 3, 60>>>(table, "mma_32x128");
    add<Wide<MmaTile<32, 256, 1, 2, 66>>>(table, "mma_32x256");
    add<SixteenBit<MmaTile<64, 128, 1, 3, 75>>>(table, "mma_64x128");
    add<SixteenBit<MmaMedium>>(table, "mma_128x128");
    add<Strided<RowTile<Mma, 64, 128, 4, 4, 1, 10>, BFloat16, Half>>(table, "mma_64x128_strided");
}

} // namespace cw::block_sparse
