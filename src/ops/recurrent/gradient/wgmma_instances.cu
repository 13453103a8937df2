#include "ops/recurrent/gradient/head_kernel.hpp"
#include "ops/recurrent/gradient/resident_kernel.hpp"
#include "ops/recurrent/instances.hpp"
#include "tile/chained/warpgroup_unit.hpp"

namespace cw::recurrent {

GradientProfile wgmma_gradient(const Device& /*device*/, const Backward& problem) {
    if (ResidentGradientKernel::takes(problem))
        return {ResidentGradientKernel::size, ResidentGradientKernel::launch, true};
    using Shape = GradientShape<128, 64, 4, true>;
    return with_16_bit_type(problem, []<class T>(T) {
        return GradientProfile{Shape::key_slab, HeadGradientKernel<WarpgroupUnit<T>, Shape>::launch};
    });
}

} // namespace cw::recurrent
