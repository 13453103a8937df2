// Floats to int8: rounded to nearest even, moved by a zero point, and clamped. NaN gives the lowest value.
#pragma once

#include <cmath>

#include "platform/device/instructions.hpp"

namespace cw {

struct Int8Rounding {
    float lowest; // before the zero point
    float highest;
    uint32_t zero_point;

    static CW_HOST_DEVICE Int8Rounding around(int zero_point, int lowest_result) {
        return {static_cast<float>(lowest_result - zero_point), static_cast<float>(127 - zero_point),
                static_cast<uint32_t>(zero_point)};
    }

    // The result is the low byte. The adder rounds, at four times the rate of the conversion instruction.
    [[nodiscard]] CW_DEVICE uint32_t round(float value) const {
        return bit_cast<uint32_t>(fminf(fmaxf(value, lowest), highest) + 0x1.8p23F) + zero_point;
    }
};

CW_DEVICE uint32_t low_bytes(uint32_t first, uint32_t second, uint32_t third, uint32_t fourth) {
    return pick_bytes<0, 1, 4, 5>(pick_bytes<0, 4, 0, 4>(first, second), pick_bytes<0, 4, 0, 4>(third, fourth));
}

template <int Count>
CW_DEVICE Vector<int8_t, Count> to_int8(const Vector<float, Count>& values, const Int8Rounding& rounding) {
    Vector<uint32_t, Count / 4> words;
    CW_UNROLL
    for (int index = 0; index < Count; index += 4) {
        words[index / 4] = low_bytes(rounding.round(values[index]), rounding.round(values[index + 1]),
                                     rounding.round(values[index + 2]), rounding.round(values[index + 3]));
    }
    return bit_cast<Vector<int8_t, Count>>(words);
}

} // namespace cw
