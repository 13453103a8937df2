#pragma once

namespace cw {

template <class A>
SumsOf<A, 4> byte_mfma_16x16x16(uint32_t a, uint32_t b, SumsOf<A, 4> c) {
    return emulator::multiply<emulator::MfmaLayout<16, 16, feature::int8_mfma>, A, A, SumOf<A>>(a, b, c);
}

template <class A, class B>
SumsOf<A, 4> byte_mfma_16x16x32(Words2 a, Words2 b, SumsOf<A, 4> c) {
    constexpr bool is_ocp = std::is_same_v<A, E4M3> || std::is_same_v<A, E5M2>;
    constexpr Features needs = is_ocp ? feature::deep_mfma : feature::byte_mfma;
    return emulator::multiply<emulator::MfmaLayout<16, 32, needs>, A, B, SumOf<A>>(a, b, c);
}

template <class A, class B>
SumsOf<A, 16> byte_mfma_32x32x16(Words2 a, Words2 b, SumsOf<A, 16> c) {
    return emulator::multiply<emulator::MfmaLayout<32, 16, feature::byte_mfma>, A, B, SumOf<A>>(a, b, c);
}

template <class A>
SumsOf<A, 4> byte_mfma_16x16x64(Words4 a, Words4 b, SumsOf<A, 4> c) {
    return emulator::multiply<emulator::MfmaLayout<16, 64, feature::deep_mfma>, A, A, SumOf<A>>(a, b, c);
}

template <class A, class B>
Floats16 byte_mfma_32x32x64(Words8 a, Words8 b, Floats16 c) {
    return emulator::multiply<emulator::ScaledMfmaLayout, A, B>(a, b, c);
}

template <class A, class B>
SumsOf<A, 8> byte_wmma_16x16x16(Words2 a, Words2 b, SumsOf<A, 8> c) {
    return emulator::multiply<emulator::CompactWmmaLayout<1>, A, B, SumOf<A>>(a, b, c);
}

template <class A>
SumsOf<A, 8> byte_wmma_16x16x16(Words4 a, Words4 b, SumsOf<A, 8> c) {
    return emulator::multiply<emulator::WmmaLayout, A, A, SumOf<A>>(a, b, c);
}

template <class A, class B>
SumsOf<A, 4> byte_mma_16x8x32(Words4 a, Words2 b, SumsOf<A, 4> c) {
    constexpr Features needs = std::is_same_v<A, int8_t> ? feature::mma : feature::fp8_mma;
    return emulator::multiply<emulator::MmaLayout<32, needs>, A, B, SumOf<A>>(a, b, c);
}

template <class Codes>
Floats16 scaled_mfma_32x32x64(Words4 a, Words4 b, Floats16 c, uint32_t a_scale, uint32_t b_scale) {
    emulator::ScaledOperands operands{{&a, &b, &c}, a_scale, b_scale};
    emulator::meet(emulator::resolve_scaled_product<emulator::BlockScaledMfmaLayout, Codes>, &operands);
    return c;
}

template <class Codes>
Floats4 scaled_mma_16x8(Words4 a, Words2 b, Floats4 c, uint32_t a_scales, uint32_t b_scales) {
    emulator::ScaledOperands operands{{&a, &b, &c}, a_scales, b_scales};
    emulator::meet(emulator::resolve_scaled_product<emulator::BlockScaledMmaLayout<Codes::code_bits>, Codes>,
                   &operands);
    return c;
}

} // namespace cw
