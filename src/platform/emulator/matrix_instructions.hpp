#pragma once

#include "platform/emulator/matrix_layouts.hpp"

namespace cw {
namespace emulator {

struct MatrixOperands {
    const void* a;
    const void* b;
    void* sums;
};

// Instantiated in matrix_instructions.cpp, once an instruction.
template <class Layout, class A, class B = A, class Sum = float>
void resolve_product(Lanes lanes);

struct ScaledOperands {
    MatrixOperands operands;
    uint32_t a_scales;
    uint32_t b_scales;
};

template <class Layout, class Codes>
void resolve_scaled_product(Lanes lanes);

template <class Layout, class A, class B = A, class Sum = float, class AWords, class BWords, class Sums>
Sums multiply(const AWords& a, const BWords& b, Sums sums) {
    MatrixOperands operands{&a, &b, &sums};
    meet(resolve_product<Layout, A, B, Sum>, &operands);
    return sums;
}

Words4 load_matrices(const void* shared_row, bool transposed);
Words2 load_columns(const void* shared);

} // namespace emulator

template <class T>
Floats4 mfma_16x16x16(Words2 a, Words2 b, Floats4 c) {
    return emulator::multiply<emulator::MfmaLayout<16, 16>, T>(a, b, c);
}

template <class T>
Floats16 mfma_32x32x8(Words2 a, Words2 b, Floats16 c) {
    return emulator::multiply<emulator::MfmaLayout<32, 8>, T>(a, b, c);
}

template <class T>
Floats4 mfma_16x16x4(T a, T b, Floats4 c) {
    return emulator::multiply<emulator::MfmaLayout<16, 4>, T>(a, b, c);
}

template <class T>
Floats16 mfma_32x32x2(T a, T b, Floats16 c) {
    return emulator::multiply<emulator::MfmaLayout<32, 2>, T>(a, b, c);
}

template <class T>
Floats4 mfma_16x16x32(Words4 a, Words4 b, Floats4 c) {
    return emulator::multiply<emulator::MfmaLayout<16, 32, feature::deep_mfma>, T>(a, b, c);
}

template <class T>
Floats16 mfma_32x32x16(Words4 a, Words4 b, Floats16 c) {
    return emulator::multiply<emulator::MfmaLayout<32, 16, feature::deep_mfma>, T>(a, b, c);
}

template <class T>
Words2 load_columns(const T* shared) {
    return emulator::load_columns(shared);
}

template <int Priority>
void set_wave_priority() {}

template <class T>
Floats8 wmma_16x16x16(Words8 a, Words8 b, Floats8 c) {
    return emulator::multiply<emulator::WmmaLayout, T>(a, b, c);
}

template <class T>
Floats8 wmma_16x16x16(Words4 a, Words4 b, Floats8 c) {
    return emulator::multiply<emulator::CompactWmmaLayout<2>, T>(a, b, c);
}

template <class T>
Floats4 mma_16x8x16(Words4 a, Words2 b, Floats4 c) {
    return emulator::multiply<emulator::MmaLayout<16>, T>(a, b, c);
}

template <bool Transposed>
Words4 load_matrices(const void* shared_row) {
    return emulator::load_matrices(shared_row, Transposed);
}

} // namespace cw
