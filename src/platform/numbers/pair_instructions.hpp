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

// Each half of `pair`, plus the high half of `constants`, times their low half; both steps round to T.
// AMD has it for Half only.
template <class T>
CW_DEVICE uint32_t shift_and_scale(uint32_t pair, uint32_t constants) {
#if defined(__CUDA_ARCH__)
#define CW_SHIFT_AND_SCALE(arithmetic)                                                                                 \
    asm("{ .reg .b16 low, high; .reg .b32 scale, shift, one, zero; mov.b32 {low, high}, %1;\n"                         \
        "mov.b32 scale, {low, low}; mov.b32 shift, {high, high};\n" arithmetic " }"                                    \
        : "+r"(pair)                                                                                                   \
        : "r"(constants))
    if constexpr (std::is_same_v<T, Half>) {
        CW_SHIFT_AND_SCALE("add.rn.f16x2 %0, %0, shift; mul.rn.f16x2 %0, %0, scale;");
    } else if constexpr (__CUDA_ARCH__ >= 900) {
        CW_SHIFT_AND_SCALE("add.rn.bf16x2 %0, %0, shift; mul.rn.bf16x2 %0, %0, scale;");
    } else {
        CW_SHIFT_AND_SCALE("mov.b32 one, 0x3F803F80; mov.b32 zero, 0x80008000;\n"
                           "fma.rn.bf16x2 %0, %0, one, shift; fma.rn.bf16x2 %0, %0, scale, zero;");
    }
#undef CW_SHIFT_AND_SCALE
    return pair;
#elif defined(__HIP_DEVICE_COMPILE__)
    static_assert(std::is_same_v<T, Half>);
    using Pair = Registers<_Float16, 2>;
    const auto both = bit_cast<Pair>(constants);
    return bit_cast<uint32_t>((bit_cast<Pair>(pair) + both.yy) * both.xx);
#else
    const auto both = unpack_pair<T>(constants);
    const auto values = unpack_pair<T>(pair);
    const auto shifted = unpack_pair<T>(pack_pair<T>(values[0] + both[1], values[1] + both[1]));
    return pack_pair<T>(shifted[0] * both[0], shifted[1] * both[0]);
#endif
}

} // namespace cw
