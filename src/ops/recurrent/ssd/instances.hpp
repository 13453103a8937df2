#pragma once

#include "ops/recurrent/instances.hpp"
#include "ops/recurrent/ssd/walker.hpp"

namespace cw::recurrent {

// `Shapes::Of<T, Size, Reads>` is each kernel's WalkShape.
template <template <class> class Unit, class Shapes>
struct SsdKernels {
    using Arch = typename Unit<Half>::Arch;
    template <class T, int Size, bool Reads>
    using Walker = SsdWalker<Unit<T>, typename Shapes::template Of<T, Size, Reads>, Reads>;

    static constexpr auto refusal = chunked_refusal<Unit<Half>, Rule::ssd, CW_RECURRENT_MAX_SIZE>;

    static WalkProfile walk(const Recurrence& problem) {
        return with_16_bit_type(
            problem, [&]<class T>(T) { return problem.key_size <= 128 ? profile<T, 128>() : profile<T, 256>(); });
    }

  private:
    template <class T, int Size>
    static WalkProfile profile() {
        return profile_of<WalkKernel<Walker<T, Size, true>>>(
            Size, Shapes::efficiency, [](const Queue& queue, const Walk& walk) {
                walk.out.present() ? WalkKernel<Walker<T, Size, true>>::launch(queue, walk)
                                   : WalkKernel<Walker<T, Size, false>>::launch(queue, walk);
            });
    }
};

} // namespace cw::recurrent
