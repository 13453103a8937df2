// A reference value that carries how far f32 arithmetic may stray from it.
#pragma once

#include <cmath>
#include <cstddef>

#include "problems/operand.hpp"

namespace problems {

// Relative errors.
constexpr double rounding = 0x1p-22;   // of a few operations
constexpr double gate_error = 0x1p-20; // with the hardware's exponential and reciprocal
constexpr double smallest_float = 0x1p-149;

// Of a sum, against its terms' magnitudes. Roundings to nearest add up like a random walk.
inline double sum_error(size_t terms) { return 0x1p-24 * (16 + std::sqrt(static_cast<double>(terms))); }

struct Bounded {
    double value = 0;
    double error = 0;

    void add(const Bounded& term, double relative_error) {
        value += term.value;
        error += term.error + relative_error * std::abs(term.value);
    }
};

inline Bounded times(const Bounded& first, double factor, double factor_error) {
    return {first.value * factor, first.error * std::abs(factor) + std::abs(first.value) * factor_error};
}

// These two take an operand that may be absent.
inline double value_of(const Operand* operand, int64_t index, double absent = 0) {
    return operand != nullptr ? operand->values().at(index) : absent;
}

inline void expect(Operand* operand, int64_t index, const Bounded& bounded) {
    if (operand != nullptr) operand->expect(index, bounded.value, bounded.error);
}

} // namespace problems
