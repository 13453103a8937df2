// Arithmetic on two 16-bit values in a register.
#pragma once

#include "platform/device/instructions.hpp"

namespace cw {

// (value & mask) | bits, which NVIDIA's compiler would make two instructions.
CW_DEVICE uint32_t mask_and_set(uint32_t value, uint32_t mask, uint32_t bits) {
#if defined(__CUDA_ARCH__)
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(value), "r"(mask), "r"(bits));
    return result;
#else
    return (value & mask) | bits;
#endif
}

// Each f16 of `pair` times `factor`, which f16 must hold. Subnormals are kept.
CW_DEVICE uint32_t scale_halves(uint32_t pair, float factor) {
#if defined(__HIP_DEVICE_COMPILE__)
    return bit_cast<uint32_t>(bit_cast<Registers<_Float16, 2>>(pair) * static_cast<_Float16>(factor));
#else
    const auto values = unpack_pair<Half>(pair);
    return pack_pair<Half>(values[0] * factor, values[1] * factor);
#endif
}

// As pack_pair, for values of which any NaN has no bit in its low half: rounding can then spare the test for it.
template <class T>
CW_DEVICE uint32_t round_pair(float low, float high) {
    if (std::is_same_v<T, Half> || chip_has<feature::bf16_conversions>()) return pack_pair<T>(low, high);
    const auto rounded = [](uint32_t value) CW_INLINE_LAMBDA { return value + 0x7FFFU + (value >> 16 & 1U); };
    return pick_bytes<2, 3, 6, 7>(rounded(bit_cast<uint32_t>(low)), rounded(bit_cast<uint32_t>(high)));
}

// Rounded to T. Subnormals are kept.
template <class T>
CW_DEVICE uint32_t multiply_pairs(uint32_t pair, uint32_t factors) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    if constexpr (std::is_same_v<T, Half>) {
        asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(factors));
    } else {
        asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(factors));
    }
    return pair;
#else
    const auto values = unpack_pair<T>(pair), others = unpack_pair<T>(factors);
    return pack_pair<T>(values[0] * others[0], values[1] * others[1]);
#endif
}

// Each half of `pair`, plus the high half of `constants`, or with `Multiplies` times it, which must be exact; and then
// times their low half, rounded to T.
template <class T, bool Multiplies = false>
CW_DEVICE uint32_t shift_and_scale(uint32_t pair, uint32_t constants) {
#if defined(__CUDA_ARCH__)
#define CW_SHIFT_AND_SCALE(adding, multiplying, scaling)                                                               \
    if constexpr (Multiplies) {                                                                                        \
        CW_ON_PAIR(multiplying scaling);                                                                               \
    } else {                                                                                                           \
        CW_ON_PAIR(adding scaling);                                                                                    \
    }
#define CW_ON_PAIR(arithmetic)                                                                                         \
    asm("{ .reg .b16 low, high; .reg .b32 scale, shift, one, zero; mov.b32 {low, high}, %1;\n"                         \
        "mov.b32 scale, {low, low}; mov.b32 shift, {high, high}; mov.b32 one, 0x3F803F80; mov.b32 zero, "              \
        "0x80008000;\n" arithmetic " }"                                                                                \
        : "+r"(pair)                                                                                                   \
        : "r"(constants))
    if constexpr (std::is_same_v<T, Half>) {
        CW_SHIFT_AND_SCALE("add.rn.f16x2 %0, %0, shift;", "mul.rn.f16x2 %0, %0, shift;", "mul.rn.f16x2 %0, %0, scale;")
    } else if constexpr (__CUDA_ARCH__ >= 900) {
        CW_SHIFT_AND_SCALE("add.rn.bf16x2 %0, %0, shift;", "mul.rn.bf16x2 %0, %0, shift;",
                           "mul.rn.bf16x2 %0, %0, scale;")
    } else {
        CW_SHIFT_AND_SCALE("fma.rn.bf16x2 %0, %0, one, shift;", "fma.rn.bf16x2 %0, %0, shift, zero;",
                           "fma.rn.bf16x2 %0, %0, scale, zero;")
    }
#undef CW_ON_PAIR
#undef CW_SHIFT_AND_SCALE
    return pair;
#else
#if defined(__HIP_DEVICE_COMPILE__)
    if constexpr (std::is_same_v<T, Half>) {
        using Pair = Registers<_Float16, 2>;
        const auto halves = bit_cast<Pair>(pair), both = bit_cast<Pair>(constants);
        return bit_cast<uint32_t>((Multiplies ? halves * both.yy : halves + both.yy) * both.xx);
    }
#endif
    const auto values = unpack_pair<T>(pair), both = unpack_pair<T>(constants);
    const auto result = [&](float value)
                            CW_INLINE_LAMBDA { return (Multiplies ? value * both[1] : value + both[1]) * both[0]; };
    return round_pair<T>(result(values[0]), result(values[1]));
#endif
}

} // namespace cw
