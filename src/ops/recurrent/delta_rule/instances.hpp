#pragma once

#include "ops/recurrent/delta_rule/walker.hpp"
#include "ops/recurrent/instances.hpp"

namespace cw::recurrent {

template <template <class> class Unit, class Shape, template <class, class, Mode> class Keys, Rule Kind,
          int EfficiencyPercent>
struct DeltaKernels {
    using Arch = typename Unit<Half>::Arch;

    static constexpr auto refusal = chunked_refusal<Unit<Half>, Kind, Shape::size>;

    static WalkProfile walk(const Recurrence& /*problem*/) {
        return profile_of<DeltaWalker<Unit<Half>, Shape, Mode::reverse, Keys>>(Shape::size, EfficiencyPercent / 100.0,
                                                                               launch);
    }

  private:
    static void launch(const Queue& queue, const Walk& walk) {
        with_16_bit_type(walk, [&]<class T>(T) {
            if (walk.reverse) return WalkKernel<DeltaWalker<Unit<T>, Shape, Mode::reverse, Keys>>::launch(queue, walk);
            if (walk.out.present() && !walk.keeps_errors)
                return WalkKernel<DeltaWalker<Unit<T>, Shape, Mode::outputs, Keys>>::launch(queue, walk);
            WalkKernel<DeltaWalker<Unit<T>, Shape, Mode::errors, Keys>>::launch(queue, walk);
        });
    }
};

} // namespace cw::recurrent
