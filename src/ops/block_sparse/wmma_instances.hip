// RDNA 3.
#include "ops/block_sparse/tilings.hpp"
#include "tile/product/staged_loop.hpp"

namespace cw::block_sparse {

template <int M, int WaveRows, int Resident, int EfficiencyPercent>
struct Wmma : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<WmmaAtom<T>, M, 128, WaveRows, 4>>;
    static constexpr int resident = Resident;
    static constexpr double efficiency = EfficiencyPercent / 100.0;
};

struct WmmaStrided : Wmma<64, 2, 2, 15> {
    static constexpr Access access = Access::elements;
};

void add_wmma_instances(Table<Product>& table) {
    add_rows<Tiling<Wmma<16, 1, 6, 35>>>(table, "wmma_16x128");
    add_rows<Tiling<Wmma<32, 1, 6, 50>>>(table, "wmma_32x128");
    add_rows<Tiling<Wmma<64, 2, 3, 55>>>(table, "wmma_64x128");
    add_rows<Tiling<Wmma<128, 2, 2, 70>>>(table, "wmma_128x128");
    add_rows<Tiling<WmmaStrided>>(table, "wmma_64x128_strided");
}

} // namespace cw::block_sparse
