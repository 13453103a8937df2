#pragma once

#include <bit>

#include "tile/arithmetic.hpp"

namespace cw {

// Division of numbers below 2^31 by one that the host knows, as a multiplication.
struct Divisor {
    int value;
    uint32_t multiplier;
    int shift;

    static Divisor of(int value) {
        const auto divisor = static_cast<uint32_t>(larger(value, 1));
        const int shift = 31 + static_cast<int>(std::bit_width(divisor - 1));
        return {value, static_cast<uint32_t>(divide_up(uint64_t{1} << shift, divisor)), shift};
    }

    struct Result {
        int quotient;
        int remainder;
    };

    [[nodiscard]] CW_HOST_DEVICE Result divide(int number) const {
        const auto quotient = static_cast<int>(uint64_t{multiplier} * static_cast<uint32_t>(number) >> shift);
        return {quotient, number - quotient * value};
    }
};

} // namespace cw
