// Matrix atoms: the shape and types of one instruction, where a lane's elements sit, and the instruction.
//
// Both inputs are indexed by (outer, k): outer is the row of D for A, and its column for B.
#pragma once

#include "platform/device/matrix_instructions.hpp"
#include "platform/numbers/pair_instructions.hpp"
#include "tile/architecture.hpp"

namespace cw {

struct InputIndex {
    int outer;
    int k;
};

struct OutputIndex {
    int row;
    int column;
};

// `Size` is 16 or 32; f32 comes in 16 only.
template <class T, int Size = 16>
struct MfmaAtom {
    using Arch = std::conditional_t<sizeof(T) == 2, Cdna2And3, Cdna>;
    using Element = T;
    using A = std::conditional_t<sizeof(T) == 2, Words2, float>;
    using B = A;
    using D = Registers<float, Size * Size / 64>;
    static constexpr int per_lane = sizeof(A) / sizeof(T);
    static constexpr int m = Size, n = Size, k = per_lane * 64 / Size;
    static constexpr bool on_matrix_cores = true;

    static CW_HOST_DEVICE constexpr InputIndex a_index(int lane, int element) {
        return {lane % Size, lane / Size * per_lane + element};
    }
    static CW_HOST_DEVICE constexpr InputIndex b_index(int lane, int element) { return a_index(lane, element); }
    static CW_HOST_DEVICE constexpr OutputIndex d_index(int lane, int element) {
        return {element / 4 * 8 + lane / Size * 4 + element % 4, lane % Size};
    }

    // One chip's instruction reads subnormal inputs as zero. In f16 those are all values under 6.1e-5.
    static constexpr bool may_flush = std::is_same_v<T, Half>;
    static CW_DEVICE bool flushes() { return chip_has<feature::flushes_subnormal_products>(); }

    static CW_DEVICE D multiply(A a, B b, D c) {
        if constexpr (may_flush) {
            if (flushes()) return multiply_in_f32(a, b, c);
        }
        return instruction(a, b, c);
    }

    // At the full rate: no f16 is subnormal once it is multiplied by `boost`. The sums gain its square, and an input
    // of 64 or more becomes infinite.
    static constexpr float boost = 1024;
    static CW_DEVICE D multiply_boosted(A a, B b, D c) {
        return instruction({scale_halves(a[0], boost), scale_halves(a[1], boost)},
                           {scale_halves(b[0], boost), scale_halves(b[1], boost)}, c);
    }

  private:
    static CW_DEVICE D instruction(A a, B b, D c) {
        if constexpr (sizeof(T) == 4) {
            return mfma_16x16x4<T>(a, b, c);
        } else if constexpr (Size == 16) {
            return mfma_16x16x16<T>(a, b, c);
        } else {
            return mfma_32x32x8<T>(a, b, c);
        }
    }

    // At a quarter of the rate, for any input. Operands are widened at every use, as keeping them would take registers.
    static CW_DEVICE D multiply_in_f32(A a, B b, D c) {
        CW_UNROLL
        for (int word = 0; word < 2; ++word) {
            const auto first = unpack_pair<T>(opaque(a[word])), second = unpack_pair<T>(opaque(b[word]));
            CW_UNROLL
            for (int half = 0; half < 2; ++half) {
                if constexpr (Size == 16) {
                    c = mfma_16x16x4<float>(first[half], second[half], c);
                } else {
                    c = mfma_32x32x2<float>(first[half], second[half], c);
                }
            }
        }
        return c;
    }
};

template <class Atom>
concept MayFlush = Atom::may_flush;

template <class T, int Size = 16>
struct DeepMfmaAtom {
    using Arch = Cdna4;
    using Element = T;
    using A = Words4;
    using B = A;
    using D = Registers<float, Size * Size / 64>;
    static constexpr int m = Size, n = Size, k = 8 * 64 / Size;
    static constexpr bool on_matrix_cores = true;

    static CW_HOST_DEVICE constexpr InputIndex a_index(int lane, int element) {
        return {lane % Size, lane / Size * 8 + element};
    }
    static CW_HOST_DEVICE constexpr InputIndex b_index(int lane, int element) { return a_index(lane, element); }
    static CW_HOST_DEVICE constexpr OutputIndex d_index(int lane, int element) {
        return MfmaAtom<T, Size>::d_index(lane, element);
    }

    static CW_DEVICE D multiply(A a, B b, D c) {
        if constexpr (Size == 16) {
            return mfma_16x16x32<T>(a, b, c);
        } else {
            return mfma_32x32x16<T>(a, b, c);
        }
    }
};

// Both halves of the wave hold all of A and B.
template <class T>
struct WmmaAtom {
    using Arch = Rdna3;
    using Element = T;
    using A = Words8;
    using B = A;
    using D = Floats8;
    static constexpr int m = 16, n = 16, k = 16;
    static constexpr bool on_matrix_cores = true;

    static CW_HOST_DEVICE constexpr InputIndex a_index(int lane, int element) { return {lane % 16, element}; }
    static CW_HOST_DEVICE constexpr InputIndex b_index(int lane, int element) { return a_index(lane, element); }
    static CW_HOST_DEVICE constexpr OutputIndex d_index(int lane, int element) {
        return {2 * element + lane / 16, lane % 16};
    }

    static CW_DEVICE D multiply(A a, B b, D c) { return wmma_16x16x16<T>(a, b, c); }
};

// The instruction orders k otherwise, which is harmless as A and B share the order.
template <class T>
struct CompactWmmaAtom {
    using Arch = Rdna4;
    using Element = T;
    using A = Words4;
    using B = A;
    using D = Floats8;
    static constexpr int m = 16, n = 16, k = 16;
    static constexpr bool on_matrix_cores = true;

    static CW_HOST_DEVICE constexpr InputIndex a_index(int lane, int element) {
        return {lane % 16, lane / 16 * 8 + element};
    }
    static CW_HOST_DEVICE constexpr InputIndex b_index(int lane, int element) { return a_index(lane, element); }
    static CW_HOST_DEVICE constexpr OutputIndex d_index(int lane, int element) {
        return {lane / 16 * 8 + element, lane % 16};
    }

    static CW_DEVICE D multiply(A a, B b, D c) { return wmma_16x16x16<T>(a, b, c); }
};

template <class T>
struct MmaAtom {
    using Arch = Ampere;
    using Element = T;
    using A = Words4;
    using B = Words2;
    using D = Floats4;
    static constexpr int m = 16, n = 8, k = 16;
    static constexpr bool on_matrix_cores = true;
    static constexpr bool loads_by_matrix = true; // each register of A and B is an 8 x 8 matrix, as ldmatrix gives

    static CW_HOST_DEVICE constexpr InputIndex a_index(int lane, int element) {
        return {lane / 4 + element / 2 % 2 * 8, lane % 4 * 2 + element % 2 + element / 4 * 8};
    }
    static CW_HOST_DEVICE constexpr InputIndex b_index(int lane, int element) {
        return {lane / 4, lane % 4 * 2 + element % 2 + element / 2 * 8};
    }
    static CW_HOST_DEVICE constexpr OutputIndex d_index(int lane, int element) {
        return {lane / 4 + element / 2 * 8, lane % 4 * 2 + element % 2};
    }

    static CW_DEVICE D multiply(A a, B b, D c) { return mma_16x8x16<T>(a, b, c); }
};

// True f32 on any chip: each lane owns one element of D, and takes four terms of its sum at a time.
template <int WaveSize>
struct FmaAtom {
    using Arch = Wave<WaveSize>;
    using Element = float;
    using A = Floats4;
    using B = A;
    using D = Vector<float, 1>;
    static constexpr int m = 8, n = WaveSize / m, k = 4;
    static constexpr bool on_matrix_cores = false;

    static CW_HOST_DEVICE constexpr InputIndex a_index(int lane, int element) { return {lane / n, element}; }
    static CW_HOST_DEVICE constexpr InputIndex b_index(int lane, int element) { return {lane % n, element}; }
    static CW_HOST_DEVICE constexpr OutputIndex d_index(int lane, int /*element*/) { return {lane / n, lane % n}; }

    static CW_DEVICE D multiply(A a, B b, D c) {
        CW_UNROLL
        for (int term = 0; term < k; ++term) c[0] += a[term] * b[term];
        return {opaque(c[0])}; // or AMD's compiler leaves all of a step's arithmetic until after its last read
    }
};

} // namespace cw
