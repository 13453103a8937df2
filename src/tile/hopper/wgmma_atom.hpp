// Hopper's atom: four waves multiply 64 rows by N columns, reading both operands straight from shared memory.
#pragma once

#include "platform/device/hopper_instructions.hpp"
#include "tile/atoms/shared_tile.hpp"

namespace cw {

constexpr int warpgroup_threads = 128;
constexpr int wgmma_wave_rows = 16;

// TMA lays an operand out in panels of 64 outer by one step, whichever way it is stored.
constexpr int panel_outer = 64;
constexpr int panel_bytes = panel_outer * step_bytes;

// Where a lane's sum lies within its wave's rows.
CW_HOST_DEVICE constexpr OutputIndex wgmma_index(int lane, int element) {
    return {lane / 4 + element / 2 % 2 * 8, element / 4 * 8 + lane % 4 * 2 + element % 2};
}

// Starts the products of one step. `a` and `b` point at their first panels; A and B are operands.
template <class A, class B, class Sum, int Count>
CW_DEVICE void start_wgmma_step(Sum (&sums)[Count], const void* a, const void* b, bool accumulate) {
    constexpr int depth_bytes = 32; // of one instruction
    // From one instruction's k to the next, in a descriptor's units.
    constexpr int along_lines = depth_bytes / 16;
    constexpr int across_lines = depth_bytes / sizeof(typename A::Type) * step_bytes / 16;
    constexpr bool transposes_a = A::major == Major::outer, transposes_b = B::major == Major::outer;
    const uint64_t first_a = wgmma_descriptor(a, panel_bytes);
    const uint64_t first_b = wgmma_descriptor(b, panel_bytes);
    wgmma_fence();
    CW_UNROLL
    for (int part = 0; part < step_bytes / depth_bytes; ++part) {
        wgmma<typename A::Type, typename B::Type, 2 * Count, transposes_a, transposes_b>(
            sums, first_a + part * (transposes_a ? across_lines : along_lines),
            first_b + part * (transposes_b ? across_lines : along_lines), accumulate || part > 0);
    }
    wgmma_commit();
}

} // namespace cw
