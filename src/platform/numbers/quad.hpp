// Arithmetic on four floats at a time. CDNA does two in each instruction, but left to itself its compiler pairs the
// wrong ones, and spends what it gains on moves.
#pragma once

#include "platform/device/instructions.hpp"

namespace cw {

using Quad = Vector<float, 4>;

#if defined(__HIP_DEVICE_COMPILE__) && defined(__GFX9__)

namespace platform {
CW_DEVICE Registers<float, 4> packed(const Quad& quad) { return bit_cast<Registers<float, 4>>(quad); }
} // namespace platform

CW_DEVICE Quad operator*(const Quad& first, const Quad& second) {
    return bit_cast<Quad>(platform::packed(first) * platform::packed(second));
}

CW_DEVICE Quad multiply_add(const Quad& first, const Quad& second, const Quad& addend) {
    return bit_cast<Quad>(platform::packed(first) * platform::packed(second) + platform::packed(addend));
}

CW_DEVICE float dot(const Quad& first, const Quad& second) {
    const auto left = platform::packed(first);
    const auto right = platform::packed(second);
    const auto sums = left.hi * right.hi + left.lo * right.lo;
    float sum = sums.x + sums.y;
    asm("" : "+v"(sum)); // or the additions of two dots are paired, at three moves each
    return sum;
}

CW_DEVICE float dot(const Quad& first, const Quad& second, float addend) { return dot(first, second) + addend; }

#else

CW_DEVICE Quad operator*(const Quad& first, const Quad& second) {
    return {first[0] * second[0], first[1] * second[1], first[2] * second[2], first[3] * second[3]};
}

CW_DEVICE Quad multiply_add(const Quad& first, const Quad& second, const Quad& addend) {
    Quad sums;
    CW_UNROLL
    for (int index = 0; index < 4; ++index) sums[index] = first[index] * second[index] + addend[index];
    return sums;
}

CW_DEVICE float dot(const Quad& first, const Quad& second) {
    float sum = first[0] * second[0];
    CW_UNROLL
    for (int index = 1; index < 4; ++index) sum += first[index] * second[index];
    return sum;
}

CW_DEVICE float dot(const Quad& first, const Quad& second, float addend) {
    CW_UNROLL
    for (int index = 0; index < 4; ++index) addend += first[index] * second[index];
    return addend;
}

#endif

CW_DEVICE Quad all_four(float value) { return {value, value, value, value}; }

CW_DEVICE Quad fast_exp2(const Quad& quad) {
    return {fast_exp2(quad[0]), fast_exp2(quad[1]), fast_exp2(quad[2]), fast_exp2(quad[3])};
}

} // namespace cw
