// RDNA 3. Operands are held twice over and there are no accumulation registers, so a wave's tile stays small.
#include "ops/gemm/tilings.hpp"
#include "tile/product/staged_loop.hpp"

namespace cw::gemm {

struct WmmaLarge : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<WmmaAtom<T>, 128, 128, 2, 4>>;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.7;
};

struct WmmaFewRows : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<WmmaAtom<T>, 16, 64, 1, 4>, 2>;
    static constexpr bool takes_outer_major_a = false;
    static constexpr int resident = 6;
    static constexpr double efficiency = 0.3;
};

struct WmmaStrided : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<WmmaAtom<T>, 64, 64, 2, 4>>;
    static constexpr Access access = Access::elements;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.15;
};

void add_wmma_instances(Table<Problem>& table) {
    add_rows<Tiling<WmmaLarge>, Split::split_k, Split::stream_k>(table, "wmma_128x128");
    add_rows<Tiling<WmmaFewRows>, Split::split_k>(table, "wmma_16x64");
    add_rows<Tiling<WmmaStrided>, Split::split_k>(table, "wmma_64x64_strided");
}

} // namespace cw::gemm
