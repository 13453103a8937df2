// Moves any value as the few built-in types that each take one instruction. A struct would go field by field.
#pragma once

#include "platform/numbers/vector.hpp"

namespace cw::platform {

#if defined(__CUDACC__)
using Bytes16 = uint4;
using Bytes8 = uint2;
#else
using Bytes16 = Registers<uint32_t, 4>;
using Bytes8 = Registers<uint32_t, 2>;
#endif

template <class T>
struct Parts {
    using Part = std::conditional_t<
        alignof(T) >= 16, Bytes16,
        std::conditional_t<
            alignof(T) == 8, Bytes8,
            std::conditional_t<alignof(T) == 4, uint32_t, std::conditional_t<alignof(T) == 2, uint16_t, uint8_t>>>>;
    static constexpr int count = sizeof(T) / sizeof(Part);
    Part parts[count];
};

template <class T, class Load>
CW_DEVICE T load_parts(const void* address, const Load& load_one) {
    Parts<T> loaded;
    CW_UNROLL
    for (int part = 0; part < loaded.count; ++part) {
        loaded.parts[part] = load_one(static_cast<const typename Parts<T>::Part*>(address) + part);
    }
    return bit_cast<T>(loaded);
}

template <class T, class Store>
CW_DEVICE void store_parts(void* address, const T& value, const Store& store_one) {
    const auto stored = bit_cast<Parts<T>>(value);
    CW_UNROLL
    for (int part = 0; part < stored.count; ++part) {
        store_one(static_cast<typename Parts<T>::Part*>(address) + part, stored.parts[part]);
    }
}

} // namespace cw::platform
