// Hints to AMD's compiler, which keeps the order of the source unless it can save a register. Elsewhere they do
// nothing.
#pragma once

#include "platform/vector.hpp"

namespace cw {

// As schedule_fence for memory and matrix instructions, while other arithmetic may still fill the gaps between them.
CW_DEVICE void memory_schedule_fence() {
#if defined(__HIP_DEVICE_COMPILE__)
    constexpr int vector = 0x2, scalar = 0x4, transcendental = 0x400;
    __builtin_amdgcn_sched_barrier(vector | scalar | transcendental);
#endif
}

// Waits here for the load into a register. Loads finish in order, so one that may still be pending on any path, even a
// path that is never taken, makes the next use of its register wait for all that have started since.
template <class T>
CW_DEVICE void await_load([[maybe_unused]] const T& value) {
#if defined(__HIP_DEVICE_COMPILE__)
    asm volatile("" ::"v"(value));
#endif
}

} // namespace cw
