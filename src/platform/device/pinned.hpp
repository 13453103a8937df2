#pragma once

#include "platform/device/compiler.hpp"

namespace cw {

// The same pointer to global memory, computed once. Left alone, nvcc takes it apart and computes it again under each
// predicate that uses it. AMD's compiler does not, and would lose the address space.
template <class T>
CW_DEVICE T* pinned(T* pointer) {
#if defined(__CUDA_ARCH__)
    asm volatile("" : "+l"(pointer));
    __builtin_assume(__isGlobal(pointer));
#endif
    return pointer;
}

} // namespace cw
