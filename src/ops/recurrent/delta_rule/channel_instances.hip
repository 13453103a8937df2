// KDA, with one team for a block.
#include "ops/recurrent/delta_rule/channel_keys.hpp"
#include "ops/recurrent/delta_rule/instances.hpp"
#include "ops/recurrent/gradient/channel_kernel.hpp"

namespace cw::recurrent {
namespace {

template <template <class> class Unit, int ValueSlab = slab_lines>
GradientProfile channel_gradient(const Device& /*device*/, const Backward& problem) {
    if constexpr (built_for<typename Unit<Half>::Arch>) {
        return with_16_bit_type(problem, []<class T>(T) {
            return GradientProfile{channel_key_slab, ChannelGradientKernel<Unit<T>, ValueSlab>::launch};
        });
    }
    return {};
}

template <template <class> class Unit, int Resident, int EfficiencyPercent, int ValueSlab = slab_lines>
void add_channel_method(Methods& methods, const char* name) {
    add_method<DeltaKernels<Unit, WalkShape<16, 128, Resident>, ChannelKeys, Rule::channel_delta, EfficiencyPercent>>(
        methods, name, channel_gradient<Unit, ValueSlab>);
}

} // namespace

GradientProfile mma_channel_gradient(const Device& device, const Backward& problem) {
    return channel_gradient<MmaUnit>(device, problem);
}

Methods channel_delta_methods() {
    Methods methods;
    add_channel_method<MmaUnit, 2, 10>(methods, "mma_kda");
    add_channel_method<MfmaUnit, 1, 10>(methods, "mfma_kda");
    add_channel_method<WmmaUnit, 2, 15>(methods, "wmma_kda");
    add_channel_method<DeepMfmaUnit, 1, 6>(methods, "mfma_kda");
    add_channel_method<CompactWmmaUnit, 2, 10, slab_lines / 2>(methods, "wmma_kda"); // tiles wait in registers
    return methods;
}

} // namespace cw::recurrent
