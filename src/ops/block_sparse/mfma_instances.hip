// CDNA.
#include "ops/block_sparse/tilings.hpp"
#include "tile/product/staged_loop.hpp"

namespace cw::block_sparse {

// Bound by the L2. The LDS has room for three blocks, and each keeps two steps in flight.
template <int M>
struct MfmaLow : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<MfmaAtom<T>, M, 128, 1, 2>, 2>;
    static constexpr int resident = 3;
    static constexpr double efficiency = M == 16 ? 0.3 : 0.45;
};

struct MfmaMedium : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<MfmaAtom<T>, 64, 128, 2, 2>>;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.55;
};

// Two waves a SIMD. With its list of strips, a tile of 128 x 128 would not fit the LDS twice.
struct MfmaLarge : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<MfmaAtom<T>, 128, 256, 2, 4>>;
    static constexpr int resident = 1;
    static constexpr double efficiency = 0.7;
};

struct MfmaStrided : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<MfmaAtom<T>, 64, 128, 2, 2>>;
    static constexpr Access access = Access::elements;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.1;
};

template <int M, int N, int WaveRows, int Resident>
struct MfmaF32 : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<MfmaAtom<float>, M, N, WaveRows, 2>>;
    static constexpr bool takes_f32 = true;
    static constexpr int resident = Resident;
    static constexpr double efficiency = M == 16 ? 0.6 : 0.8;
};

struct MfmaF32Strided : MfmaF32<32, 128, 2, 2> {
    static constexpr Access access = Access::elements;
    static constexpr double efficiency = 0.25;
};

void add_mfma_instances(Table<Product>& table) {
    add_rows<Tiling<MfmaLow<16>>>(table, "mfma_16x128");
    add_rows<Tiling<MfmaLow<32>>>(table, "mfma_32x128");
    add_rows<Tiling<MfmaMedium>>(table, "mfma_64x128");
    add_rows<Tiling<MfmaLarge>>(table, "mfma_128x256");
    add_rows<Tiling<MfmaStrided>>(table, "mfma_64x128_strided");
    add_rows<Tiling<MfmaF32<16, 64, 1, 5>>>(table, "mfma_f32_16x64");
    add_rows<Tiling<MfmaF32<64, 128, 2, 2>>>(table, "mfma_f32_64x128");
    add_rows<Tiling<MfmaF32Strided>>(table, "mfma_f32_32x128_strided");
}

} // namespace cw::block_sparse
