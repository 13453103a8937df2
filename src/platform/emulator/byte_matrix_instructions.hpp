#pragma once

namespace cw {

template <class A>
SumsOf<A, 4> byte_mfma_16x16x16(uint32_t a, uint32_t b, SumsOf<A, 4> c) {
    return emulator::multiply<emulator::MfmaLayout<16, 16, feature::int8_mfma>, A, A, SumOf<A>>(a, b, c);
}

template <class A, class B>
SumsOf<A, 4> byte_mfma_16x16x32(Words2 a, Words2 b, SumsOf<A, 4> c) {
    return emulator::multiply<emulator::MfmaLayout<16, 32, feature::byte_mfma>, A, B, SumOf<A>>(a, b, c);
}

template <class A, class B>
SumsOf<A, 16> byte_mfma_32x32x16(Words2 a, Words2 b, SumsOf<A, 16> c) {
    return emulator::multiply<emulator::MfmaLayout<32, 16, feature::byte_mfma>, A, B, SumOf<A>>(a, b, c);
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

} // namespace cw
