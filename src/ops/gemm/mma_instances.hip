// mma.sync, on every NVIDIA chip.
#include "ops/gemm/tilings.hpp"
#include "tile/product/async_loop.hpp"
#include "tile/product/staged_loop.hpp"

namespace cw::gemm {

// 144 KiB of shared memory: the A100 and H100 have it, sm_86 and sm_89 do not.
struct MmaLarge : Defaults {
    template <class T>
    using Loop = AsyncLoop<BlockShape<MmaAtom<T>, 128, 256, 2, 4>, 3>;
    static constexpr double efficiency = 0.9;
};

struct MmaMedium : Defaults {
    template <class T>
    using Loop = AsyncLoop<BlockShape<MmaAtom<T>, 128, 128, 2, 2>, 3>;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.85;
};

struct MmaFewRows : Defaults {
    template <class T>
    using Loop = AsyncLoop<BlockShape<MmaAtom<T>, 32, 64, 1, 4>, 4>;
    static constexpr bool takes_outer_major_a = false;
    static constexpr int resident = 4;
    static constexpr double efficiency = 0.35;
};

struct MmaStrided : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<MmaAtom<T>, 64, 64, 2, 4>>;
    static constexpr Access access = Access::elements;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.1;
};

void add_mma_instances(Table<Problem>& table) {
    add_rows<Tiling<MmaLarge>, Split::stream_k>(table, "mma_128x256");
    add_rows<Tiling<MmaMedium>, Split::split_k, Split::stream_k>(table, "mma_128x128");
    add_rows<Tiling<MmaFewRows>, Split::split_k>(table, "mma_32x64");
    add_rows<Tiling<MmaStrided>, Split::split_k>(table, "mma_64x64_strided");
}

} // namespace cw::gemm
