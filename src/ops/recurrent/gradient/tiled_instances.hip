#include "ops/recurrent/gradient/head_kernel.hpp"
#include "ops/recurrent/instances.hpp"

namespace cw::recurrent {
namespace {

template <template <class> class Unit, class Shape>
void offer(GradientProfile& profile, const Device& device, const Recurrence& problem) {
    if constexpr (built_for<typename Unit<Half>::Arch>) {
        if (!device.is(Unit<Half>::Arch::targets)) return;
        profile = with_16_bit_type(problem, []<class T>(T) {
            return GradientProfile{Shape::key_slab, HeadGradientKernel<Unit<T>, Shape>::launch};
        });
    }
}

} // namespace

// With waves of 32, the registers hold the sums and the own q or k of only 64 keys.
GradientProfile tiled_gradient(const Device& device, const Backward& problem) {
    GradientProfile profile{};
    offer<MmaUnit, GradientShape<64, 64, 2>>(profile, device, problem);
    offer<MfmaUnit, GradientShape<128, 64, 2>>(profile, device, problem);
    offer<WmmaUnit, GradientShape<64, 32, 1>>(profile, device, problem);
    offer<DeepMfmaUnit, GradientShape<128, 64, 2>>(profile, device, problem);
    offer<CompactWmmaUnit, GradientShape<64, 32, 1>>(profile, device, problem);
    return profile;
}

} // namespace cw::recurrent
