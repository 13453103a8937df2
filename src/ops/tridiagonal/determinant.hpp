// The determinant of a tridiagonal matrix with no rounding. Floating-point numbers are integers times a power of two,
// so it can be found modulo a prime: a singular matrix always gives 0, and another does by a chance of 2^-61.
#pragma once

#include "ops/tridiagonal/elimination.hpp"

namespace cw::tridiagonal {

// Modulo 2^61 - 1, where a factor of two is a rotation. Zero has two forms: 0 and the prime.
struct Residue {
    static constexpr int width = 61;
    static constexpr uint64_t prime = (uint64_t{1} << width) - 1;

    uint64_t bits;

    static CW_HOST_DEVICE Residue folded(uint64_t sum) { return {(sum & prime) + (sum >> width)}; }

    // Of `value` times 2^1075, an integer.
    static CW_DEVICE Residue of(double value) {
        constexpr uint64_t hidden_bit = uint64_t{1} << 52;
        const auto code = bit_cast<uint64_t>(value);
        const auto exponent = static_cast<uint32_t>(code >> 52) & 0x7FFU;
        const uint64_t significand = (code & (hidden_bit - 1)) | (exponent != 0 ? hidden_bit : 0);
        const uint32_t turn = (exponent != 0 ? exponent : 1) % width;
        const uint64_t rotated = (significand << turn & prime) | significand >> (width - turn);
        return {code >> 63 != 0 ? prime - rotated : rotated};
    }

    friend CW_HOST_DEVICE Residue operator+(Residue a, Residue b) { return folded(a.bits + b.bits); }
    friend CW_HOST_DEVICE Residue operator-(Residue a) { return {prime - a.bits}; }
    friend CW_HOST_DEVICE Residue operator-(Residue a, Residue b) { return a + -b; }
    friend CW_HOST_DEVICE Residue operator*(Residue a, Residue b) {
        const __uint128_t product = static_cast<__uint128_t>(a.bits) * b.bits;
        return folded((static_cast<uint64_t>(product) & prime) + static_cast<uint64_t>(product >> width));
    }
};

// The prime is 3 modulo 4, so the complex residues are a field too.
template <class T>
using Exact = std::conditional_t<is_complex<T>, Complex<Residue>, Residue>;

template <class T>
CW_DEVICE Exact<T> exact(T value) {
    if constexpr (is_complex<T>) {
        return {Residue::of(value.real), Residue::of(value.imaginary)};
    } else {
        return Residue::of(value);
    }
}

CW_DEVICE bool is_zero(Residue value) { return value.bits == 0 || value.bits == Residue::prime; }
CW_DEVICE bool is_zero(Complex<Residue> value) { return is_zero(value.real) && is_zero(value.imaginary); }

// What a run of rows does to the pair (D[i], upper[i] D[i - 1]), where D[i] is the leading minor that ends with row i,
// up to a factor that is not zero.
template <class T>
struct Transfer {
    Exact<T> entries[2][2];

    static CW_DEVICE Transfer identity() {
        const Exact<T> one = exact(scalar_cast<T>(1));
        return {{{one, {}}, {{}, one}}};
    }

    CW_DEVICE void append_row(T lower, T diagonal, T upper) {
        const Exact<T> terms[3] = {exact(lower), exact(diagonal), exact(upper)};
        CW_UNROLL
        for (int column = 0; column < 2; ++column) {
            const Exact<T> minor = entries[0][column];
            entries[0][column] = terms[1] * minor - terms[0] * entries[1][column];
            entries[1][column] = terms[2] * minor;
        }
    }

    CW_DEVICE void append(const Transfer& later) {
        CW_UNROLL
        for (int column = 0; column < 2; ++column) {
            const Exact<T> top = entries[0][column];
            const Exact<T> bottom = entries[1][column];
            entries[0][column] = later.entries[0][0] * top + later.entries[0][1] * bottom;
            entries[1][column] = later.entries[1][0] * top + later.entries[1][1] * bottom;
        }
    }

    // For all the rows of a matrix.
    [[nodiscard]] CW_DEVICE bool is_singular() const { return is_zero(entries[0][0]); }
};

} // namespace cw::tridiagonal
