// KDA on Hopper. Its chunks are one fragment, so the products are mma.sync's.
#include "ops/recurrent/delta_rule/channel_keys.hpp"
#include "ops/recurrent/delta_rule/instances.hpp"
#include "ops/recurrent/delta_rule/staged_kernel.hpp"

namespace cw::recurrent {

Methods staged_channel_methods() {
    Methods methods;
    add_method<
        DeltaKernels<MmaUnit, WalkShape<16, 128, 1, 2, 2>, ChannelKeys, Rule::channel_delta, 20, StagedWalkKernel>>(
        methods, "staged_kda", mma_channel_gradient);
    return methods;
}

} // namespace cw::recurrent
