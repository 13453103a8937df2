// Hopper's atom: four waves multiply 64 rows by N columns, reading both operands straight from shared memory.
#pragma once

#include "platform/device/hopper_instructions.hpp"
#include "tile/atoms/shared_tile.hpp"

namespace cw {

constexpr int warpgroup_threads = 128;

// The copy engine lays an operand out in panels of 64 outer by one step, whichever way it is stored.
constexpr int panel_outer = 64;
constexpr int panel_bytes = panel_outer * step_bytes;

template <class T, int N>
struct WgmmaAtom {
    using Arch = Hopper;
    using Element = T;
    using D = float[N / 2];
    static constexpr int m = 64, n = N, k = 32 / sizeof(T);

    // Within a wave's 16 rows.
    static CW_HOST_DEVICE constexpr OutputIndex d_index(int lane, int element) {
        return {lane / 4 + element / 2 % 2 * 8, element / 4 * 8 + lane % 4 * 2 + element % 2};
    }

    // Starts the products of one step. `a` and `b` point at their first panels.
    template <Major OrderA, Major OrderB>
    static CW_DEVICE void multiply_step(D& sums, const void* a, const void* b, bool accumulate) {
        const uint64_t first_a = wgmma_descriptor(a, panel_bytes);
        const uint64_t first_b = wgmma_descriptor(b, panel_bytes);
        wgmma_fence();
        CW_UNROLL
        for (int part = 0; part < step_depth<T> / k; ++part) {
            wgmma<T, T, N, OrderA == Major::outer, OrderB == Major::outer>(
                sums, first_a + part * advance(OrderA), first_b + part * advance(OrderB), accumulate || part > 0);
        }
        wgmma_commit();
    }

  private:
    // From one instruction's k to the next, in a descriptor's units.
    static CW_DEVICE constexpr int advance(Major order) {
        return k * (order == Major::k ? sizeof(T) : step_bytes) / 16;
    }
};

template <class Sum, int Count>
CW_DEVICE void pin_registers(Vector<Sum, Count>& sums) {
    pin_registers(sums.values);
}

} // namespace cw
