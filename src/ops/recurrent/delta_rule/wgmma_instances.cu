#include "ops/recurrent/delta_rule/head_keys.hpp"
#include "ops/recurrent/delta_rule/instances.hpp"
#include "ops/recurrent/delta_rule/staged_kernel.hpp"
#include "tile/chained/warpgroup_unit.hpp"

namespace cw::recurrent {

Methods wgmma_delta_methods() {
    Methods methods;
    add_method<DeltaKernels<WarpgroupUnit, WalkShape<64, 128, 1, 3, 1>, HeadKeys, Rule::delta, 60, StagedWalkKernel>>(
        methods, "wgmma", wgmma_gradient);
    return methods;
}

} // namespace cw::recurrent
