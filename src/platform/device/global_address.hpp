// What a kernel knows of an address. Given one of unknown origin, as from shared memory, a compiler emits a flat
// access, which every later wait for shared memory would wait for too.
#pragma once

#include "platform/device/instructions.hpp"

namespace cw {

template <class T>
CW_DEVICE T* in_global_memory(T* pointer) {
#if defined(__HIP_DEVICE_COMPILE__)
    // Only a C cast may change the address space.
    return (T*)reinterpret_cast<__attribute__((address_space(1))) T*>(reinterpret_cast<uintptr_t>(pointer));
#else
#if defined(__CUDA_ARCH__)
    __builtin_assume(__isGlobal(pointer));
#endif
    return pointer;
#endif
}

// Memory that nothing writes during the launch, at an address that the whole wave shares. AMD's scalar unit reads it,
// and does not wait behind the wave's other loads.
template <class T>
CW_DEVICE T load_uniform(const void* address) {
#if defined(__HIP_DEVICE_COMPILE__)
    return *reinterpret_cast<const __attribute__((address_space(4))) T*>(reinterpret_cast<uintptr_t>(address));
#else
    return load<T>(address);
#endif
}

// Global memory that nothing writes during the launch.
template <class T>
CW_DEVICE T load_global(uintptr_t address) {
#if defined(__HIP_DEVICE_COMPILE__)
    using Part = typename platform::Parts<T>::Part;
    static_assert(sizeof(Part) == sizeof(T));
    const Part loaded = *reinterpret_cast<const __attribute__((address_space(1))) Part*>(address);
    return bit_cast<T>(loaded);
#else
    return load_constant<T>(reinterpret_cast<const void*>(address));
#endif
}

} // namespace cw
