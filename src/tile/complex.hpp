// Complex numbers for the host and the device, and the functions that let one kernel serve real and complex scalars.
// Products follow the schoolbook formula, as BLAS does: nothing recovers an infinity from a NaN.
#pragma once

#include <cmath>
#include <type_traits>

#include "crosswave/core.h"
#include "platform/device/compiler.hpp"

namespace cw {

// Aligned to its size, as the API requires of an element, so that it moves in one access.
template <class T>
struct alignas(2 * sizeof(T)) Complex {
    T real;
    T imaginary;

    friend CW_HOST_DEVICE constexpr bool operator==(Complex a, Complex b) {
        return a.real == b.real && a.imaginary == b.imaginary;
    }
    friend CW_HOST_DEVICE constexpr Complex operator-(Complex a) { return {-a.real, -a.imaginary}; }
    friend CW_HOST_DEVICE constexpr Complex operator+(Complex a, Complex b) {
        return {a.real + b.real, a.imaginary + b.imaginary};
    }
    friend CW_HOST_DEVICE constexpr Complex operator-(Complex a, Complex b) {
        return {a.real - b.real, a.imaginary - b.imaginary};
    }
    friend CW_HOST_DEVICE constexpr Complex operator*(Complex a, Complex b) {
        return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
    }
    friend CW_HOST_DEVICE constexpr Complex operator*(T a, Complex b) { return {a * b.real, a * b.imaginary}; }
    friend CW_HOST_DEVICE constexpr Complex operator*(Complex a, T b) { return b * a; }

    CW_HOST_DEVICE constexpr Complex& operator+=(Complex other) { return *this = *this + other; }
    CW_HOST_DEVICE constexpr Complex& operator-=(Complex other) { return *this = *this - other; }
    CW_HOST_DEVICE constexpr Complex& operator*=(Complex other) { return *this = *this * other; }
};

template <class T>
struct ScalarTraits {
    using Real = T;
};

template <class T>
struct ScalarTraits<Complex<T>> {
    using Real = T;
};

// float for float and Complex<float>.
template <class T>
using RealOf = typename ScalarTraits<T>::Real;

template <class T>
constexpr bool is_complex = !std::is_same_v<T, RealOf<T>>;

template <class T>
CW_HOST_DEVICE constexpr RealOf<T> real_part(T value) {
    if constexpr (is_complex<T>) {
        return value.real;
    } else {
        return value;
    }
}

template <class T>
CW_HOST_DEVICE constexpr RealOf<T> imaginary_part(T value) {
    if constexpr (is_complex<T>) {
        return value.imaginary;
    } else {
        return 0;
    }
}

// Between any two scalar types. A real type drops the imaginary part.
template <class To, class From>
CW_HOST_DEVICE constexpr To scalar_cast(From value) {
    if constexpr (is_complex<To>) {
        return {static_cast<RealOf<To>>(real_part(value)), static_cast<RealOf<To>>(imaginary_part(value))};
    } else {
        return static_cast<To>(real_part(value));
    }
}

template <class T>
CW_HOST_DEVICE constexpr T conjugate(T value) {
    if constexpr (is_complex<T>) value.imaginary = -value.imaginary;
    return value;
}

// |real| + |imaginary|, LAPACK's measure of a pivot: cheap, and at most 1.42 times the modulus.
template <class T>
CW_HOST_DEVICE RealOf<T> magnitude(T value) {
    if constexpr (is_complex<T>) {
        return std::fabs(value.real) + std::fabs(value.imaginary);
    } else {
        return std::fabs(value);
    }
}

// a b + c, written so that a complex one contracts to four fused operations.
template <class T>
CW_HOST_DEVICE constexpr T multiply_add(T a, T b, T c) {
    if constexpr (is_complex<T>) {
        return {(a.real * b.real + c.real) - a.imaginary * b.imaginary,
                (a.real * b.imaginary + c.imaginary) + a.imaginary * b.real};
    } else {
        return a * b + c;
    }
}

constexpr bool is_complex_type(cw_dtype dtype) { return dtype == CW_C64 || dtype == CW_C128; }

// The scalar type of CW_F32, CW_F64, CW_C64 or CW_C128, and back.
template <cw_dtype Type>
    requires(Type == CW_F32 || Type == CW_F64 || is_complex_type(Type))
using ScalarOf = std::conditional_t<is_complex_type(Type), Complex<std::conditional_t<Type == CW_C64, float, double>>,
                                    std::conditional_t<Type == CW_F32, float, double>>;

template <class T>
    requires std::is_floating_point_v<RealOf<T>>
constexpr cw_dtype scalar_dtype =
    std::is_same_v<RealOf<T>, float> ? (is_complex<T> ? CW_C64 : CW_F32) : (is_complex<T> ? CW_C128 : CW_F64);

// On the host: calls `visit` with a value of the scalar type that `dtype`, one of those four, names.
template <class Visit>
decltype(auto) with_scalar_type(cw_dtype dtype, const Visit& visit) {
    switch (dtype) {
    case CW_F32: return visit(float{});
    case CW_F64: return visit(double{});
    case CW_C64: return visit(Complex<float>{});
    default: return visit(Complex<double>{});
    }
}

} // namespace cw
