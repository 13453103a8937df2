#pragma once

#include "ops/recurrent/delta_rule/walker.hpp"
#include "ops/recurrent/instances.hpp"

namespace cw::recurrent {

template <class Unit, class Shape, Mode Kind, template <class, class, Mode> class Keys>
using OneTeamKernel = WalkKernel<DeltaWalker<Unit, Shape, Kind, Keys>>;

template <template <class> class Unit, class Shape, template <class, class, Mode> class Keys, Rule Kind,
          int EfficiencyPercent,
          template <class, class, Mode, template <class, class, Mode> class> class Kernel = OneTeamKernel>
struct DeltaKernels {
    using Arch = typename Kernel<Unit<Half>, Shape, Mode::reverse, Keys>::Arch;

    static constexpr auto refusal = chunked_refusal<Unit<Half>, Kind, Shape::size>;

    static WalkProfile walk(const Recurrence& /*problem*/) {
        return profile_of<Kernel<Unit<Half>, Shape, Mode::reverse, Keys>>(Shape::size, EfficiencyPercent / 100.0,
                                                                          launch);
    }

  private:
    static void launch(const Queue& queue, const Walk& walk) {
        with_16_bit_type(walk, [&]<class T>(T) {
            if (walk.reverse) return Kernel<Unit<T>, Shape, Mode::reverse, Keys>::launch(queue, walk);
            if (walk.out.present() && !walk.keeps_errors)
                return Kernel<Unit<T>, Shape, Mode::outputs, Keys>::launch(queue, walk);
            Kernel<Unit<T>, Shape, Mode::errors, Keys>::launch(queue, walk);
        });
    }
};

} // namespace cw::recurrent
