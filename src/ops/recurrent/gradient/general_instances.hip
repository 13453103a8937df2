#include "ops/recurrent/gradient/channel_kernel.hpp"
#include "ops/recurrent/gradient/head_kernel.hpp"
#include "ops/recurrent/plan.hpp"
#include "tile/chained/f32_fragment.hpp"

namespace cw::recurrent {
namespace {

template <int WaveSize>
GradientProfile profile_for(const Recurrence& problem) {
    if constexpr (built_for<Wave<WaveSize>>) {
        using Unit = WaveUnit<F32Fragment<WaveSize>>;
        using Shape = GradientShape<32, 32, 1>;
        if (problem.rule == Rule::channel_delta)
            return {channel_key_slab, ChannelGradientKernel<Unit, fragment_size>::launch};
        return {Shape::key_slab, HeadGradientKernel<Unit, Shape>::launch};
    }
    return {};
}

} // namespace

GradientProfile general_gradient(const Device& device, const Backward& problem) {
    return device.wave_size() == 32 ? profile_for<32>(problem) : profile_for<64>(problem);
}

} // namespace cw::recurrent
