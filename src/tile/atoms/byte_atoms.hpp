// Matrix atoms for 8-bit inputs: see atoms.hpp. Tiles hold bytes, and only the instruction knows their types.
#pragma once

#include "platform/device/byte_matrix_instructions.hpp"
#include "tile/atoms/atoms.hpp"

namespace cw {

// `Words` is a lane's operand, which grows with the chip. The widest instruction orders k otherwise, which is harmless
// as A and B share the order.
template <class Chip, class Words, class TypeA, class TypeB = TypeA, int Size = 16>
struct ByteMfmaAtom {
    using Arch = Chip;
    using Element = int8_t;
    using A = Words;
    using B = A;
    using D = SumsOf<TypeA, Size * Size / 64>;
    static constexpr int per_lane = sizeof(A);
    static constexpr int m = Size, n = Size, k = per_lane * 64 / Size;
    static constexpr bool on_matrix_cores = true;

    static CW_HOST_DEVICE constexpr InputIndex a_index(int lane, int element) {
        return {lane % Size, lane / Size * per_lane + element};
    }
    static CW_HOST_DEVICE constexpr InputIndex b_index(int lane, int element) { return a_index(lane, element); }
    static CW_HOST_DEVICE constexpr OutputIndex d_index(int lane, int element) {
        return MfmaAtom<Half, Size>::d_index(lane, element);
    }

    static CW_DEVICE D multiply(A a, B b, D c) {
        if constexpr (per_lane == 4) {
            return byte_mfma_16x16x16<TypeA>(a, b, c);
        } else if constexpr (per_lane == 16) {
            return byte_mfma_16x16x64<TypeA>(a, b, c);
        } else if constexpr (per_lane == 32) {
            return byte_mfma_32x32x64<TypeA, TypeB>(a, b, c);
        } else if constexpr (Size == 16) {
            return byte_mfma_16x16x32<TypeA, TypeB>(a, b, c);
        } else {
            return byte_mfma_32x32x16<TypeA, TypeB>(a, b, c);
        }
    }
};

// The lane maps are those of the 16-bit instruction.
template <class T>
struct ByteWmmaAtom : WmmaAtom<Half> {
    using Element = int8_t;
    using A = Words4;
    using B = A;
    using D = SumsOf<T, 8>;

    static CW_DEVICE D multiply(A a, B b, D c) { return byte_wmma_16x16x16<T>(a, b, c); }
};

template <class TypeA, class TypeB = TypeA>
struct CompactByteWmmaAtom : CompactWmmaAtom<Half> {
    using Element = int8_t;
    using A = Words2;
    using B = A;
    using D = SumsOf<TypeA, 8>;

    static CW_DEVICE D multiply(A a, B b, D c) { return byte_wmma_16x16x16<TypeA, TypeB>(a, b, c); }
};

template <class TypeA, class TypeB = TypeA>
struct ByteMmaAtom : MmaAtom<Half> {
    using Arch = std::conditional_t<std::is_same_v<TypeA, int8_t>, Ampere, Ada>;
    using Element = int8_t;
    using D = SumsOf<TypeA, 4>;
    static constexpr int k = 32;

    static CW_HOST_DEVICE constexpr InputIndex a_index(int lane, int element) {
        return {lane / 4 + element / 4 % 2 * 8, lane % 4 * 4 + element % 4 + element / 8 * 16};
    }
    static CW_HOST_DEVICE constexpr InputIndex b_index(int lane, int element) {
        return {lane / 4, lane % 4 * 4 + element % 4 + element / 4 * 16};
    }

    static CW_DEVICE D multiply(A a, B b, D c) { return byte_mma_16x8x32<TypeA, TypeB>(a, b, c); }
};

// These two take ScaledCodes, and count k in bytes. A lane gives a `Scale` for each operand: that of line
// `scale_line`, from byte `scale_byte` of the instruction's `scale_bytes`.
template <class Codes>
struct ScaledMfmaAtom : ByteMfmaAtom<Cdna4, Words4, E4M3, E4M3, 32> {
    static_assert(Codes::code_bits == 4);
    using Scale = uint8_t;
    static constexpr int scale_bytes = 2;

    // Scales go by the instruction's own k, so here its order matters.
    static CW_HOST_DEVICE constexpr InputIndex a_index(int lane, int element) {
        return {lane % 32, lane / 32 * 16 + element};
    }
    static CW_HOST_DEVICE constexpr InputIndex b_index(int lane, int element) { return a_index(lane, element); }
    static CW_HOST_DEVICE constexpr int scale_line(bool /*of_a*/, int lane) { return lane % 32; }
    static CW_HOST_DEVICE constexpr int scale_byte(int lane) { return lane / 32; }

    static CW_DEVICE Floats16 multiply(Words4 a, Words4 b, Floats16 c, uint32_t a_scale, uint32_t b_scale) {
        return scaled_mfma_32x32x64<Codes>(a, b, c, a_scale, b_scale);
    }
};

template <class Codes>
struct ScaledMmaAtom : ByteMmaAtom<E4M3> {
    using Arch = ScaledMma;
    static constexpr int scale_bytes = 256 / Codes::code_bits / Codes::block;
    using Scale =
        std::conditional_t<scale_bytes == 1, uint8_t, std::conditional_t<scale_bytes == 2, uint16_t, uint32_t>>;

    static CW_HOST_DEVICE constexpr int scale_line(bool of_a, int lane) { return lane / 4 + (of_a ? lane % 2 * 8 : 0); }
    static CW_HOST_DEVICE constexpr int scale_byte(int /*lane*/) { return 0; }

    static CW_DEVICE D multiply(A a, B b, D c, uint32_t a_scales, uint32_t b_scales) {
        return scaled_mma_16x8<Codes>(a, b, c, a_scales, b_scales);
    }
};

// FmaAtom for int8 values, widened to words: f32 could not hold their sums exactly.
template <int WaveSize>
struct IntegerFmaAtom : FmaAtom<WaveSize> {
    using Element = int32_t;
    using A = Registers<int32_t, 4>;
    using B = A;
    using D = Vector<int32_t, 1>;

    static CW_DEVICE D multiply(A a, B b, D c) {
        CW_UNROLL
        for (int term = 0; term < 4; ++term) c[0] += static_cast<int16_t>(a[term]) * static_cast<int16_t>(b[term]);
        return {opaque(c[0])};
    }
};

} // namespace cw
