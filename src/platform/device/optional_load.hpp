#pragma once

#include "platform/device/global_address.hpp"

namespace cw {

// Global memory, or zeros. AMD has no predicated load, and its compiler may copy the result, and so wait for it, inside
// the branch around one. There an unwanted load reads a constant instead.
template <class T>
CW_DEVICE T load_or_zero(const void* address, bool wanted) {
#if defined(__HIP_DEVICE_COMPILE__)
    static constexpr T zeros{};
    return load<T>(in_global_memory(static_cast<char*>(const_cast<void*>(wanted ? address : &zeros))));
#else
    T value{};
    if (wanted) value = load<T>(address);
    return value;
#endif
}

} // namespace cw
