// KDA on Hopper. Its chunks are one fragment, so the products are mma.sync's.
#include "ops/recurrent/delta_rule/channel_keys.hpp"
#include "ops/recurrent/delta_rule/instances.hpp"
#include "ops/recurrent/delta_rule/staged_kernel.hpp"
#include "ops/recurrent/gradient/channel_kernel.hpp"

namespace cw::recurrent {
namespace {

// Only Hopper's shared memory holds three blocks, and only bf16's registers allow them.
struct ThreeBlocks : MmaUnit<BFloat16> {
    using Arch = Hopper;
};

GradientProfile staged_gradient(const Device& device, const Backward& problem) {
    if (problem.dtype() == CW_F16) return mma_channel_gradient(device, problem);
    return {channel_key_slab, ChannelGradientKernel<ThreeBlocks, slab_lines>::launch};
}

} // namespace

Methods staged_channel_methods() {
    Methods methods;
    add_method<
        DeltaKernels<MmaUnit, WalkShape<16, 128, 1, 2, 2>, ChannelKeys, Rule::channel_delta, 20, StagedWalkKernel>>(
        methods, "staged_kda", staged_gradient);
    return methods;
}

} // namespace cw::recurrent
