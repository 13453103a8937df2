// The 8-bit matrix instructions of every chip but Hopper. Only the medium tile has kernels for e5m2.
#include "ops/quant/scaled_tilings.hpp"
#include "tile/atoms/byte_atoms.hpp"
#include "tile/product/async_loop.hpp"
#include "tile/product/staged_loop.hpp"

namespace cw::quant {

// fp8 only: with integer sums in every accumulation register, the compiler spills.
struct ByteMfmaLarge : ScaledDefaults {
    template <class A, class B>
    using Loop = StagedLoop<BlockShape<ByteMfmaAtom<Cdna3, A, B, 32>, 256, 256, 2, 2>>;
    static constexpr double efficiency = 0.8;
};

template <class Chip>
struct ByteMfmaMedium : ScaledDefaults {
    template <class A, class B>
    using Loop = StagedLoop<BlockShape<ByteMfmaAtom<Chip, A, B>, 128, 128, 2, 2>>;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.68;
};

template <class Chip>
struct ByteMfmaFewRows : ScaledDefaults {
    template <class A, class B>
    using Loop = StagedLoop<BlockShape<ByteMfmaAtom<Chip, A, B>, 32, 64, 1, 4>, 2>;
    static constexpr int resident = 4;
    static constexpr double efficiency = 0.35;
};

struct ByteWmmaLarge : ScaledDefaults {
    template <class A, class B>
    using Loop = StagedLoop<BlockShape<ByteWmmaAtom<A>, 128, 128, 2, 4>>;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.75;
};

struct ByteWmmaFewRows : ScaledDefaults {
    template <class A, class B>
    using Loop = StagedLoop<BlockShape<ByteWmmaAtom<A>, 16, 64, 1, 4>, 2>;
    static constexpr int resident = 6;
    static constexpr double efficiency = 0.3;
};

struct ByteMmaMedium : ScaledDefaults {
    template <class A, class B>
    using Loop = AsyncLoop<BlockShape<ByteMmaAtom<A, B>, 128, 128, 2, 2>, 3>;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.85;
};

struct ByteMmaFewRows : ScaledDefaults {
    template <class A, class B>
    using Loop = AsyncLoop<BlockShape<ByteMmaAtom<A, B>, 32, 64, 1, 4>, 4>;
    static constexpr int resident = 4;
    static constexpr double efficiency = 0.35;
};

template <class Tile, class... Types>
using ForTypes = ScaledTiling<Tile, Native<Tile, Types>...>;

template <class Tile, class E4, class E5, class... Others>
using ForEveryPair = ScaledTiling<Tile, Native<Tile, E4>, Native<Tile, E4, E5>, Native<Tile, E5, E4>, Native<Tile, E5>,
                                  Native<Tile, Others>...>;

void add_scaled_native_instances(Table<ScaledProblem>& table) {
    constexpr Split split_k = Split::split_k;
    constexpr Split stream_k = Split::stream_k;
    add_rows<ForTypes<ByteMfmaLarge, E4M3Fnuz>, stream_k>(table, "mfma_256x256");
    add_rows<ForEveryPair<ByteMfmaMedium<Cdna3>, E4M3Fnuz, E5M2Fnuz, int8_t>, split_k, stream_k>(table, "mfma_128x128");
    add_rows<ForTypes<ByteMfmaFewRows<Cdna3>, int8_t, E4M3Fnuz>, split_k>(table, "mfma_32x64");
    add_rows<ForTypes<ByteMfmaMedium<Cdna2>, int8_t>, split_k, stream_k>(table, "mfma_128x128");
    add_rows<ForTypes<ByteMfmaFewRows<Cdna2>, int8_t>, split_k>(table, "mfma_32x64");
    add_rows<ForTypes<ByteWmmaLarge, int8_t>, split_k, stream_k>(table, "wmma_128x128");
    add_rows<ForTypes<ByteWmmaFewRows, int8_t>, split_k>(table, "wmma_16x64");
    add_rows<ForTypes<ByteMmaMedium, int8_t>, split_k, stream_k>(table, "mma_i8_128x128");
    add_rows<ForTypes<ByteMmaFewRows, int8_t>, split_k>(table, "mma_i8_32x64");
    add_rows<ForEveryPair<ByteMmaMedium, E4M3, E5M2>, split_k, stream_k>(table, "mma_fp8_128x128");
    add_rows<ForTypes<ByteMmaFewRows, E4M3>, split_k>(table, "mma_fp8_32x64");
}

} // namespace cw::quant
