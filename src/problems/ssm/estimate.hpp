// Float64 arithmetic that also tracks how far f32 arithmetic may stray from it. A reference written with these values
// gets its tolerance from its own formula: from each operation, the length of each sum, and the decay of old errors.
#pragma once

#include <complex>

#include "problems/operand.hpp"

namespace problems::ssm {

// Variances, relative to a result's square. Roundings add up like a random walk.
constexpr double rounding = 0x1p-48;
constexpr double approximation = 0x1p-44; // of an exponential, a reciprocal or a short series
// Absolute variances: a product may be subnormal, and the hardware's functions flush such a result to zero.
constexpr double subnormal_rounding = 0x1p-298;
constexpr double flushing = 0x1p-252;

struct Estimate {
    std::complex<double> value;
    double variance = 0;

    Estimate(std::complex<double> exact = 0, double spread = 0) : value(exact), variance(spread) {}
    Estimate(double exact) : value(exact) {}

    [[nodiscard]] double square() const { return value.real() * value.real() + value.imag() * value.imag(); }
    // Wide, as the errors of neighbouring tokens are not independent; about 1e-5 of a typical result.
    [[nodiscard]] double tolerance() const { return 32 * std::sqrt(variance); }

    friend Estimate operator+(const Estimate& first, const Estimate& second) {
        return {first.value + second.value,
                first.variance + second.variance + rounding * (first.square() + second.square())};
    }
    friend Estimate operator*(const Estimate& first, const Estimate& second) {
        const bool is_zero = first.value == 0.0 || second.value == 0.0;
        return {first.value * second.value, first.variance * second.square() + second.variance * first.square() +
                                                rounding * first.square() * second.square() +
                                                (is_zero ? 0 : subnormal_rounding)};
    }
    friend Estimate operator-(const Estimate& first, const Estimate& second) {
        return first + Estimate(-second.value, second.variance);
    }
    Estimate& operator+=(const Estimate& other) { return *this = *this + other; }
};

inline Estimate conjugate(const Estimate& x) { return {std::conj(x.value), x.variance}; }
inline Estimate real_part(const Estimate& x) { return {x.value.real(), x.variance}; }

// A function's result, given its slope at `x`.
inline Estimate function_of(const Estimate& x, std::complex<double> result, double slope_squared) {
    return {result, slope_squared * (x.variance + rounding * x.square()) + approximation * Estimate(result).square() +
                        flushing};
}

inline Estimate exponential(const Estimate& x) {
    const std::complex<double> result = x.value.imag() == 0 ? std::exp(x.value.real()) : std::exp(x.value);
    return function_of(x, result, Estimate(result).square());
}

inline Estimate sigmoid(const Estimate& x) {
    const double result = 1 / (1 + std::exp(-x.value.real()));
    return function_of(x, result, std::pow(result * (1 - result), 2));
}

inline Estimate softplus(const Estimate& x) {
    const double real = x.value.real();
    return function_of(x, real > 20 ? real : std::log1p(std::exp(real)), sigmoid(x).square());
}

inline Estimate silu(const Estimate& x) { return x * sigmoid(x); }
inline Estimate silu_slope(const Estimate& x) { return sigmoid(x) * (1 + x * (1 - sigmoid(x))); }

// 1 / sqrt(mean square + epsilon), of exact values. No allowance is made for squares that are out of range.
inline Estimate rms_scale(const std::vector<Estimate>& values, double epsilon) {
    double squares = 0;
    for (const Estimate& value : values) squares += value.square();
    const double result = 1 / std::sqrt(squares / static_cast<double>(values.size()) + epsilon);
    return {result,
            (approximation + rounding * static_cast<double>(values.size()) / 4) * result * result + subnormal_rounding};
}

inline void normalize(std::vector<Estimate>& values, double epsilon) {
    const Estimate scale = rms_scale(values, epsilon);
    for (Estimate& value : values) value = value * scale;
}

inline void expect(Operand& operand, int64_t index, const Estimate& estimate) {
    operand.expect(index, estimate.value, estimate.tolerance());
}

} // namespace problems::ssm
