// The 8-bit matrix instructions of every chip but Hopper. Only the medium tile has kernels for e5m2.
#include "dispatch/product/instances.hpp"
#include "ops/quant/scaled_gemm/problem.hpp"
#include "tile/product/dense_operand.hpp"

namespace cw::quant {

struct ByteWmmaMedium : WmmaMedium {
    static constexpr double efficiency = 0.75;
};

struct OcpMfmaMedium : MfmaMedium {
    using Unit = Mfma<32>; // for gfx950's full rate
};

template <Features Needs>
struct Fp8Mma {
    template <class A, class B>
    struct Atom : ByteMmaAtom<A, B> {
        using Arch = Architecture<having<Needs>>;
    };

    template <class A, class B>
    static OneOf<Atom<A, B>> atoms();
};

struct Fp8MmaMedium : MmaEightWaves {
    using Unit = Fp8Mma<feature::fp8_units>;
};

// Half the sums again, to leave room for the widened operands.
struct WidenedFp8MmaMedium : Tile<Fp8Mma<feature::widened_fp8>, 64, 128, 2, 4> {
    static constexpr int steps_in_flight = 2;
    static constexpr double efficiency = 0.7;
};

void add_tiled_instances(Table<ScaledProblem>& table) {
    using enum Split;
    // fp8 only: with integer sums in every accumulation register, the compiler spills.
    add_product<Scaled<MfmaLarge, KMajor<E4M3Fnuz>>, Scaled<MfmaLarge, KMajor<E4M3>>>(table, "mfma_256x256",
                                                                                      {none, stream_k});
    add_product<Scaled<MfmaMedium, KMajor<int8_t, E4M3Fnuz, E5M2Fnuz>>, Scaled<OcpMfmaMedium, KMajor<E4M3, E5M2>>>(
        table, "mfma_128x128", {none, split_k, stream_k});
    add_product<Scaled<MfmaFewRows, KMajor<int8_t, E4M3Fnuz>>, Scaled<MfmaFewRows, KMajor<E4M3>>>(table, "mfma_32x64",
                                                                                                  {none, split_k});
    add_product<Scaled<ByteWmmaMedium, KMajor<int8_t, E4M3, E5M2>>>(table, "wmma_128x128", {none, split_k, stream_k});
    add_product<Scaled<WmmaFewRows, KMajor<int8_t, E4M3>>>(table, "wmma_16x64", {none, split_k});
    add_product<Scaled<MmaMedium, KMajor<int8_t>>>(table, "mma_i8_128x128", {none, split_k, stream_k});
    add_product<Scaled<MmaFewRows, KMajor<int8_t>>>(table, "mma_i8_32x64", {none, split_k});
    add_product<Scaled<Fp8MmaMedium, KMajor<E4M3, E5M2>>>(table, "mma_fp8_128x128", {none, split_k, stream_k});
    add_product<Scaled<WidenedFp8MmaMedium, KMajor<E4M3, E5M2>>>(table, "mma_fp8_64x128", {none, split_k, stream_k});
    add_product<Scaled<MmaFewRows, KMajor<E4M3>>>(table, "mma_fp8_32x64", {none, split_k});
}

} // namespace cw::quant
