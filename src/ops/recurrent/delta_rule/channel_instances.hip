// KDA. Its chunks are one fragment, too small for wgmma, so Hopper runs it on mma.sync.
#include "ops/recurrent/delta_rule/channel_keys.hpp"
#include "ops/recurrent/delta_rule/instances.hpp"
#include "ops/recurrent/gradient/channel_kernel.hpp"

namespace cw::recurrent {
namespace {

template <template <class> class Unit, int Resident, int EfficiencyPercent>
void add_channel_method(Methods& methods, const char* name) {
    if constexpr (built_for<typename Unit<Half>::Arch>) {
        add_method<
            DeltaKernels<Unit, WalkShape<16, 128, Resident>, ChannelKeys, Rule::channel_delta, EfficiencyPercent>>(
            methods, name, [](const Device& /*device*/, const Recurrence& problem) {
                return with_16_bit_type(problem, []<class T>(T) {
                    return GradientProfile{channel_key_slab, ChannelGradientKernel<Unit<T>, slab_lines>::launch};
                });
            });
    }
}

} // namespace

Methods channel_delta_methods() {
    Methods methods;
    add_channel_method<MmaUnit, 2, 10>(methods, "mma_kda");
    add_channel_method<MfmaUnit, 1, 10>(methods, "mfma_kda");
    add_channel_method<WmmaUnit, 2, 15>(methods, "wmma_kda");
    return methods;
}

} // namespace cw::recurrent
