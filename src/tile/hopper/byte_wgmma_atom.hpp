// WgmmaAtom for 8-bit inputs.
#pragma once

#include "platform/device/hopper_instructions.hpp"
#include "tile/hopper/wgmma_atom.hpp"

namespace cw {

template <class TypeA, class TypeB, int N>
struct ByteWgmmaAtom : WgmmaAtom<int8_t, N> {
    using D = Vector<SumOf<TypeA>, N / 2>;

    template <Major OrderA = Major::k, Major OrderB = Major::k>
    static CW_DEVICE void multiply_step(D& sums, const void* a, const void* b, bool accumulate) {
        static_assert(OrderA == Major::k && OrderB == Major::k);
        constexpr int depth = WgmmaAtom<int8_t, N>::k;
        const uint64_t first_a = wgmma_descriptor(a, panel_bytes);
        const uint64_t first_b = wgmma_descriptor(b, panel_bytes);
        wgmma_fence();
        CW_UNROLL
        for (int part = 0; part < step_bytes / depth; ++part) {
            wgmma<TypeA, TypeB, N>(sums.values, first_a + part * depth / 16, first_b + part * depth / 16,
                                        accumulate || part > 0);
        }
        wgmma_commit();
    }
};

} // namespace cw
