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

Methods wgmma_ssd_methods() {
    Methods methods;
    add_method<SsdKernels<WarpgroupUnit, WgmmaSsd>>(methods, "wgmma", wgmma_gradient);
    return methods;
}

} // namespace cw::recurrent
