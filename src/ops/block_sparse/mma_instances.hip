// mma.sync, on every NVIDIA chip.
#include "ops/block_sparse/tilings.hpp"
#include "tile/product/async_loop.hpp"
#include "tile/product/staged_loop.hpp"

namespace cw::block_sparse {

// Low tiles are bound by the L2, which sends a strip of B for every block. Several blocks share a unit, so that some
// keep it busy while others look up their rows or store their sums. Wide tiles read A half as often.
template <int M, int N, int WaveRows, int Resident, int EfficiencyPercent>
struct Mma : Defaults {
    template <class T>
    using Loop = AsyncLoop<BlockShape<MmaAtom<T>, M, N, WaveRows, 4 / WaveRows>, 3>;
    static constexpr bool takes_k_major_b = N < 256; // its short lines cost more than a wide tile saves
    static constexpr int resident = Resident;
    static constexpr double efficiency = EfficiencyPercent / 100.0;
};

struct MmaStrided : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<MmaAtom<T>, 64, 128, 4, 4>>;
    static constexpr Access access = Access::elements;
    static constexpr int resident = 1;
    static constexpr double efficiency = 0.1;
};

void add_mma_instances(Table<Product>& table) {
    add_rows<Tiling<Mma<16, 128, 1, 4, 40>>>(table, "mma_16x128");
    add_rows<Tiling<Mma<16, 256, 1, 2, 44>>>(table, "mma_16x256");
    add_rows<Tiling<Mma<32, 128, 1, 3, 60>>>(table, "mma_32x128");
    add_rows<Tiling<Mma<32, 256, 1, 2, 66>>>(table, "mma_32x256");
    add_rows<Tiling<Mma<64, 128, 1, 3, 75>>>(table, "mma_64x128");
    add_rows<Tiling<Mma<128, 128, 2, 2, 85>>>(table, "mma_128x128");
    add_rows<Tiling<MmaStrided>>(table, "mma_64x128_strided");
}

} // namespace cw::block_sparse
