// The consumers' main loop on Hopper. Loading is the producer's business, so a step is four instructions and a wait.
#pragma once

#include "tile/hopper/ring.hpp"
#include "tile/hopper/wgmma_atom.hpp"

namespace cw {

template <int M, int N>
struct alignas(1024) WgmmaStage {
    char a[M * step_bytes];
    char b[N * step_bytes];
};

// Overwrites `sums` with the product of the ring's next `steps` stages, of which there is at least one.
// `meanwhile(step)` runs while that step's products do; it must not touch the sums.
template <class Atom, Major OrderA, Major OrderB, class Stage, int Stages, int Cluster, class Meanwhile>
CW_DEVICE void wgmma_loop(typename Atom::D& sums, const Stage (&stages)[Stages], RingBarriers<Stages, Cluster>& ring,
                          RingCursor<Stages>& cursor, int warpgroup, int steps, const Meanwhile& meanwhile) {
    int previous = 0;
    int step = 0;
    CW_NO_UNROLL
    do {
        const Stage& stage = stages[cursor.stage];
        ring.await(cursor);
        Atom::template multiply_step<OrderA, OrderB>(sums, stage.a + warpgroup * panel_bytes, stage.b, step > 0);
        // One step stays in flight, so the tensor cores never wait for this loop.
        wgmma_wait<1>();
        if (step > 0) ring.release(previous);
        meanwhile(step);
        previous = cursor.stage;
        cursor.advance();
    } while (++step < steps);
    wgmma_wait<0>();
    pin_registers(sums);
    ring.release(previous);
}

} // namespace cw
