// True f32 on NVIDIA's chips and RDNA, whose matrix cores do not take it.
#include "ops/block_sparse/tilings.hpp"
#include "tile/product/staged_loop.hpp"

namespace cw::block_sparse {

template <int M, int N, int WaveRows, int Resident>
struct FmaF32 : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<FmaAtom<32>, M, N, WaveRows, 4>>;
    static constexpr bool takes_f32 = true;
    static constexpr int resident = Resident;
    static constexpr double efficiency = M == 16 ? 0.3 : 0.55;
};

struct FmaF32Strided : FmaF32<32, 128, 2, 1> {
    static constexpr Access access = Access::elements;
    static constexpr double efficiency = 0.2;
};

void add_fma_instances(Table<Product>& table) {
    add_rows<Tiling<FmaF32<16, 64, 1, 3>>>(table, "fma_f32_16x64");
    add_rows<Tiling<FmaF32<64, 128, 2, 1>>>(table, "fma_f32_64x128");
    add_rows<Tiling<FmaF32Strided>>(table, "fma_f32_32x128_strided");
}

} // namespace cw::block_sparse
