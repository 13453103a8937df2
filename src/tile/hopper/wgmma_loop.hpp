// The consumers' main loops on Hopper. Loading is the producer's business, so a step is four instructions and a wait.
// Each overwrites `sums` with the product of the ring's next `steps` stages, of which there is at least one.
#pragma once

#include <cmath>

#include "tile/arithmetic.hpp"
#include "tile/hopper/ring.hpp"
#include "tile/hopper/wgmma_atom.hpp"

namespace cw {

// `meanwhile(step)` runs while that step's products do; it must not touch the sums.
template <class A, class B, class Sums, class Shared, class Cursor, class Meanwhile>
CW_DEVICE void wgmma_loop(Sums& sums, Shared& shared, Cursor& cursor, int warpgroup, int steps,
                          const Meanwhile& meanwhile) {
    int previous = 0;
    int step = 0;
    CW_NO_UNROLL
    do {
        const auto& stage = shared.stages[cursor.stage];
        shared.ring.await(cursor);
        start_wgmma_step<A, B>(sums, stage.a[0] + warpgroup * panel_bytes, stage.b, step > 0);
        // One step stays in flight, so the tensor cores never wait for this loop.
        wgmma_wait<1>();
        if (step > 0) shared.ring.release(previous);
        meanwhile(step);
        previous = cursor.stage;
        cursor.advance();
    } while (++step < steps);
    wgmma_wait<0>();
    pin_registers(sums);
    shared.ring.release(previous);
}

// What multiplies the sums of a step. Sources with scales along k have a `step_scales` of their own.
struct NoStepScales {
    static CW_DEVICE void advance(int /*turn*/) {}
    static CW_DEVICE float of(int /*row*/, int /*half*/) { return 1; } // of a lane's two rows, and of the columns
};

template <class SourceA, class SourceB, class Task>
CW_DEVICE NoStepScales step_scales(const SourceA& /*a*/, const SourceB& /*b*/, const Task& /*task*/, int /*wave*/) {
    return {};
}

// The fp8 instruction adds with too few bits for a long k, so each step's sums start afresh and are then added in f32.
// That makes a warpgroup wait for its own products; the other one keeps the tensor cores busy meanwhile.
template <class A, class B, int Count, class Shared, class Cursor, class Scales>
CW_DEVICE void promoting_loop(float (&sums)[Count], Shared& shared, Cursor& cursor, int warpgroup, int steps,
                              Scales scales) {
    constexpr int part = smaller(Count, 64); // the registers hold no more beside the sums
    CW_UNROLL
    for (float& sum : sums) sum = 0;
    CW_NO_UNROLL
    for (int step = 0; step < steps; ++step) {
        const auto& stage = shared.stages[cursor.stage];
        shared.ring.await(cursor);
        CW_UNROLL
        for (int first = 0; first < Count; first += part) {
            float fresh[part];
            start_wgmma_step<A, B>(fresh, stage.a[0] + warpgroup * panel_bytes, stage.b + 2 * first * step_bytes,
                                   false);
            if (first == 0) scales.advance(step);
            wgmma_wait<0>();
            pin_registers(fresh);
            if (first + part == Count) shared.ring.release(cursor.stage);
            CW_UNROLL
            for (int index = 0; index < part; ++index)
                sums[first + index] =
                    fmaf(fresh[index], scales.of(index / 2 % 2, 2 * (first + index) / Count), sums[first + index]);
        }
        cursor.advance();
    }
}

} // namespace cw
