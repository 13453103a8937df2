// Loads from an address that is held as a number, as one that has passed through shared memory is.
#pragma once

#include "platform/instructions.hpp"

namespace cw {

// Global memory that nothing writes during the launch. Given a plain pointer of unknown origin, AMD's compiler emits a
// flat load, which every later wait for shared memory would wait for too.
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
