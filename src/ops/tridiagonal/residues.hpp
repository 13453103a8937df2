// Arithmetic with no rounding. Floating-point numbers are integers times a power of two, so they have residues modulo
// a prime.
#pragma once

#include <limits>

#include "platform/device/instructions.hpp"

namespace cw::tridiagonal {

// A number as significand * 2^exponent, in a unit that depends only on its type.
struct Dyadic {
    uint64_t significand;
    uint32_t exponent;
    bool negative;

    template <class Real>
    static CW_DEVICE Dyadic of(Real value) {
        using Bits = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;
        constexpr int shift = std::numeric_limits<Real>::digits - 1;
        constexpr Bits hidden_bit = Bits{1} << shift;
        const auto code = bit_cast<Bits>(value);
        const auto exponent = static_cast<uint32_t>(code << 1 >> (shift + 1));
        return {(code & (hidden_bit - 1)) | (exponent != 0 ? hidden_bit : 0), exponent != 0 ? exponent : 1,
                code >> (8 * sizeof(Bits) - 1) != 0};
    }
};

// Modulo 2^31 - 1, where a factor of two is a rotation. It is quick, and proves that a number is not zero. It cannot
// prove the opposite: the determinants of ordinary matrices, such as 2^m - 1, are multiples of it.
struct NarrowResidue {
    using Self = NarrowResidue;
    static constexpr int width = 31;
    static constexpr uint32_t prime = (1U << width) - 1;

    uint32_t bits; // at most the prime

    static CW_HOST_DEVICE Self one() { return {1}; }
    static CW_DEVICE Self of(uint64_t significand, uint32_t exponent) {
        return reduced(uint64_t{reduced(significand).bits} << exponent % width);
    }
    [[nodiscard]] CW_HOST_DEVICE bool is_zero() const { return bits == 0 || bits == prime; }

    friend CW_HOST_DEVICE Self operator+(Self a, Self b) { return folded(a.bits + b.bits); }
    friend CW_HOST_DEVICE Self operator-(Self a) { return {prime - a.bits}; }
    friend CW_HOST_DEVICE Self operator-(Self a, Self b) { return a + -b; }
    friend CW_HOST_DEVICE Self operator*(Self a, Self b) { return reduced(uint64_t{a.bits} * b.bits); }

  private:
    static CW_HOST_DEVICE Self folded(uint32_t sum) { return {(sum & prime) + (sum >> width)}; }
    static CW_HOST_DEVICE Self reduced(uint64_t product) {
        return folded((static_cast<uint32_t>(product) & prime) + static_cast<uint32_t>(product >> width));
    }
};

// Modulo a prime p just below 2^61. (p - 1) / 2 and (p + 1) / 12 are primes too, so the determinants of a matrix with
// constant diagonals do not cycle through zero.
struct WideResidue {
    using Self = WideResidue;
    static constexpr int width = 61;
    static constexpr uint32_t gap = 111191085;
    static constexpr uint64_t prime = (uint64_t{1} << width) - gap;

    uint64_t bits; // at most twice the prime

    static CW_HOST_DEVICE Self one() { return {1}; }
    // Quick for an exponent of up to 63.
    static CW_DEVICE Self of(uint64_t significand, uint32_t exponent) {
        Self value{significand};
        CW_NO_UNROLL
        for (; exponent > 63; exponent -= width) value = reduced(static_cast<__uint128_t>(value.bits) << width);
        return reduced(static_cast<__uint128_t>(value.bits) << exponent);
    }
    [[nodiscard]] CW_HOST_DEVICE bool is_zero() const { return bits == 0 || bits == prime || bits == 2 * prime; }

    friend CW_HOST_DEVICE Self operator+(Self a, Self b) { return folded(a.bits + b.bits); }
    friend CW_HOST_DEVICE Self operator-(Self a) { return {2 * prime - a.bits}; }
    friend CW_HOST_DEVICE Self operator-(Self a, Self b) { return a + -b; }
    friend CW_HOST_DEVICE Self operator*(Self a, Self b) { return reduced(static_cast<__uint128_t>(a.bits) * b.bits); }

  private:
    static constexpr uint64_t low_bits = (uint64_t{1} << width) - 1;

    // 2^61 counts as the gap. The first takes numbers below 2^93, and the second below 2^125.
    template <class Integer>
    static CW_HOST_DEVICE Self folded(Integer sum) {
        return {(static_cast<uint64_t>(sum) & low_bits) + uint64_t{static_cast<uint32_t>(sum >> width)} * gap};
    }
    static CW_HOST_DEVICE Self reduced(__uint128_t product) {
        const auto high = static_cast<uint64_t>(product >> width);
        return folded((static_cast<uint64_t>(product) & low_bits) + static_cast<__uint128_t>(high) * gap);
    }
};

} // namespace cw::tridiagonal
