#include "ops/recurrent/delta_rule/head_keys.hpp"
#include "ops/recurrent/delta_rule/instances.hpp"
#include "tile/chained/warpgroup_unit.hpp"

namespace cw::recurrent {

Methods wgmma_delta_methods() {
    Methods methods;
    add_method<DeltaKernels<WarpgroupUnit, WalkShape<64, 128, 2, 2>, HeadKeys, Rule::delta, 40>>(methods, "wgmma",
                                                                                                 wgmma_gradient);
    return methods;
}

} // namespace cw::recurrent
