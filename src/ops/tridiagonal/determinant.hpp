// The determinant of a tridiagonal matrix modulo a prime: a singular matrix always gives 0, and another does by a
// chance of one in the prime.
#pragma once

#include "ops/tridiagonal/residues.hpp"
#include "tile/arithmetic.hpp"
#include "tile/complex.hpp"

namespace cw::tridiagonal {

// What a run of rows does to the pair (D[i], upper[i] D[i - 1]), where D[i] is the leading minor that ends with row i,
// up to a factor that is not zero.
template <class T, class Residue = WideResidue>
struct Transfer {
    // Both primes are 3 modulo 4, so the complex residues are a field too.
    using Exact = std::conditional_t<is_complex<T>, Complex<Residue>, Residue>;

    Exact entries[2][2];

    static CW_DEVICE Transfer identity() {
        const Exact one = assemble(Residue::one(), {});
        return {{{one, {}}, {{}, one}}};
    }

    CW_DEVICE void append_row(T lower, T diagonal, T upper) {
        // The row is scaled by a power of two, which keeps its exponents small.
        const uint32_t unit = smaller(smaller(least_exponent(lower), least_exponent(diagonal)), least_exponent(upper));
        const Exact terms[3] = {exact(lower, unit), exact(diagonal, unit), exact(upper, unit)};
        CW_UNROLL
        for (int column = 0; column < 2; ++column) {
            const Exact minor = entries[0][column];
            entries[0][column] = terms[1] * minor - terms[0] * entries[1][column];
            entries[1][column] = terms[2] * minor;
        }
    }

    CW_DEVICE void append(const Transfer& later) {
        CW_UNROLL
        for (int column = 0; column < 2; ++column) {
            const Exact top = entries[0][column];
            const Exact bottom = entries[1][column];
            entries[0][column] = later.entries[0][0] * top + later.entries[0][1] * bottom;
            entries[1][column] = later.entries[1][0] * top + later.entries[1][1] * bottom;
        }
    }

    // For all the rows of a matrix.
    [[nodiscard]] CW_DEVICE bool has_zero_determinant() const {
        if constexpr (is_complex<T>) {
            return entries[0][0].real.is_zero() && entries[0][0].imaginary.is_zero();
        } else {
            return entries[0][0].is_zero();
        }
    }

  private:
    static CW_DEVICE Exact assemble(Residue real, [[maybe_unused]] Residue imaginary) {
        if constexpr (is_complex<T>) {
            return {real, imaginary};
        } else {
            return real;
        }
    }

    // Of the parts that are not zero. Large exponents cost a narrow residue nothing.
    static CW_DEVICE uint32_t least_exponent(T value) {
        const auto of_part = [](RealOf<T> part) CW_INLINE_LAMBDA {
            const Dyadic number = Dyadic::of(part);
            return number.significand != 0 ? number.exponent : UINT32_MAX;
        };
        if (std::is_same_v<Residue, NarrowResidue>) return 0;
        return smaller(of_part(real_part(value)), of_part(imaginary_part(value)));
    }

    static CW_DEVICE Exact exact(T value, uint32_t unit) {
        const auto of_part = [&](RealOf<T> part) CW_INLINE_LAMBDA {
            const auto [significand, exponent, negative] = Dyadic::of(part);
            const Residue size = Residue::of(significand, larger(exponent, unit) - unit);
            return Residue{negative ? (-size).bits : size.bits};
        };
        return assemble(of_part(real_part(value)), of_part(imaginary_part(value)));
    }
};

} // namespace cw::tridiagonal
