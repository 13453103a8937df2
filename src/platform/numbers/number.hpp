// The 16-bit floating-point types. They only store: arithmetic happens in f32. Conversions round to nearest even.
#pragma once

#include <type_traits>

#include "platform/numbers/vector.hpp"

namespace cw {

struct Half {
    uint16_t bits;
};

struct BFloat16 {
    uint16_t bits;
};

CW_HOST_DEVICE float to_float(float value) { return value; }

CW_HOST_DEVICE float to_float(BFloat16 value) { return bit_cast<float>(uint32_t{value.bits} << 16); }

CW_HOST_DEVICE float to_float(Half value) {
#if defined(__CUDA_ARCH__)
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
    return result;
#elif defined(__HIP_DEVICE_COMPILE__)
    return static_cast<float>(bit_cast<_Float16>(value.bits));
#else
    // Shifted into place, the bits read as a float 2^112 too small, subnormals included.
    const uint32_t magnitude = (value.bits & 0x7FFFU) << 13;
    const uint32_t widened =
        magnitude >= 0x0F800000U ? magnitude | 0x7F800000U : bit_cast<uint32_t>(bit_cast<float>(magnitude) * 0x1p112F);
    return bit_cast<float>(widened | (value.bits & 0x8000U) << 16);
#endif
}

template <class T>
CW_HOST_DEVICE T from_float(float value);

template <>
CW_HOST_DEVICE float from_float<float>(float value) {
    return value;
}

template <>
CW_HOST_DEVICE BFloat16 from_float<BFloat16>(float value) {
#if defined(__CUDA_ARCH__)
    BFloat16 result;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
#elif defined(__gfx950__)
    return {bit_cast<uint16_t>(static_cast<__bf16>(value))};
#else
    const auto bits = bit_cast<uint32_t>(value);
    const uint32_t rounded = bits + 0x7FFFU + (bits >> 16 & 1U);
    return {static_cast<uint16_t>((value != value ? 0x7FFF0000U : rounded) >> 16)};
#endif
}

template <>
CW_HOST_DEVICE Half from_float<Half>(float value) {
#if defined(__CUDA_ARCH__)
    Half result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
#elif defined(__HIP_DEVICE_COMPILE__)
    return {bit_cast<uint16_t>(static_cast<_Float16>(value))};
#else
    const uint32_t sign = bit_cast<uint32_t>(value) >> 16 & 0x8000U;
    const uint32_t magnitude = bit_cast<uint32_t>(value) & 0x7FFFFFFFU;
    uint32_t result = 0;
    if (magnitude >= 0x47800000U) {
        result = magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U;
    } else if (magnitude < 0x38800000U) {
        // Adding one half lets the adder round to a subnormal's last place.
        result = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5F) - 0x3F000000U;
    } else {
        result = (magnitude - 0x38000000U + 0xFFFU + (magnitude >> 13 & 1U)) >> 13;
    }
    return {static_cast<uint16_t>(sign | result)};
#endif
}

// Two 16-bit values in one register, `low` at the lower address. NVIDIA's chips and gfx950 convert both at once.
template <class T>
CW_HOST_DEVICE uint32_t pack_pair(float low, float high) {
    static_assert(sizeof(T) == 2);
#if defined(__CUDA_ARCH__)
    uint32_t pair;
    if constexpr (std::is_same_v<T, Half>) {
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    } else {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    }
    return pair;
#elif defined(__gfx950__)
    using Pair = Registers<std::conditional_t<std::is_same_v<T, Half>, _Float16, __bf16>, 2>;
    return bit_cast<uint32_t>(__builtin_convertvector((Registers<float, 2>{low, high}), Pair));
#else
    return from_float<T>(low).bits | uint32_t{from_float<T>(high).bits} << 16;
#endif
}

template <class T>
CW_HOST_DEVICE Vector<float, 2> unpack_pair(uint32_t pair) {
    if constexpr (std::is_same_v<T, BFloat16>) {
        return {bit_cast<float>(pair << 16), bit_cast<float>(pair & 0xFFFF0000U)};
    } else {
        return {to_float(T{static_cast<uint16_t>(pair)}), to_float(T{static_cast<uint16_t>(pair >> 16)})};
    }
}

} // namespace cw
