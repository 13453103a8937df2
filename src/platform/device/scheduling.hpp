// Hints to AMD's compiler, which keeps the order of the source unless it can save a register. Elsewhere they do
// nothing.
#pragma once

#include "platform/device/instructions.hpp"

namespace cw {

// As schedule_fence for memory and matrix instructions, while vector arithmetic may still fill the gaps between them.
//
// The compiler forgets every ordering that passes through this hint, and restores it only for the classes of
// instructions that the hint holds in place. So barriers must be among those, or LDS accesses cross them. On CDNA a
// barrier is a scalar instruction. On RDNA it is inline assembly, which is in no class, so there nothing may move.
CW_DEVICE void memory_schedule_fence() {
#if defined(__HIP_DEVICE_COMPILE__)
    constexpr int vector = 0x2, transcendental = 0x400;
    __builtin_amdgcn_sched_barrier(platform::compiling_for<wave64_targets> ? vector | transcendental : 0);
#endif
}

// Shared memory that no pending direct load writes. The compiler would wait for them all, unless the read carries some
// note on aliasing.
#if defined(__gfx950__)
template <class T>
CW_DEVICE T load_beside_copies(const void* __restrict__ address) {
    return *static_cast<const T*>(address);
}
#else
template <class T>
CW_DEVICE T load_beside_copies(const void* address) {
    return load<T>(address);
}
#endif

// Waits here for the load into a register. Loads finish in order, so one that may still be pending on any path, even a
// path that is never taken, makes the next use of its register wait for all that have started since.
template <class T>
CW_DEVICE void await_load([[maybe_unused]] const T& value) {
#if defined(__HIP_DEVICE_COMPILE__)
    asm volatile("" ::"v"(value));
#endif
}

} // namespace cw
