#include "ops/recurrent/ssd/instances.hpp"
#include "tile/chained/warpgroup_unit.hpp"

namespace cw::recurrent {

// A block is one warpgroup, and waits for each of its products. The others on its unit fill those gaps.
struct WgmmaSsd {
    template <class T, int Size, bool Reads>
    using Of = WalkShape<64, Size, Size == 128 && (!Reads || std::is_same_v<T, BFloat16>) ? 3 : 2,
                         Size == 128 || !Reads ? 2 : 1>;
    static constexpr double efficiency = 0.45;
};

// Three blocks fill a unit's 228 KiB exactly, with the one that the chip keeps for each.
using Fullest = SsdWalker<WarpgroupUnit<BFloat16>, WgmmaSsd::Of<BFloat16, 128, true>, true>;
static_assert(Fullest::resident * (shared_bytes_of<WalkKernel<Fullest>> + 1024) <= 228 * 1024);

Methods wgmma_ssd_methods() {
    Methods methods;
    add_method<SsdKernels<WarpgroupUnit, WgmmaSsd>>(methods, "wgmma", wgmma_gradient);
    return methods;
}

} // namespace cw::recurrent
