// CDNA.
#include "ops/gemm/tilings.hpp"
#include "tile/product/staged_loop.hpp"

namespace cw::gemm {

// One wave a SIMD, with its sums in all 256 accumulation registers. Only the 32 x 32 instruction updates them in
// place: with 16 x 16 the compiler needs spare ones, and spills.
struct MfmaLarge : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<MfmaAtom<T, 32>, 256, 256, 2, 2>>;
    static constexpr double efficiency = 0.8;
};

struct MfmaMedium : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<MfmaAtom<T>, 128, 128, 2, 2>>;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.68;
};

// Bound by memory: two steps of four blocks keep 64 KiB of B in flight on each compute unit.
struct MfmaFewRows : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<MfmaAtom<T>, 32, 64, 1, 4>, 2>;
    static constexpr bool takes_outer_major_a = false;
    static constexpr int resident = 4;
    static constexpr double efficiency = 0.35;
};

struct MfmaStrided : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<MfmaAtom<T>, 64, 64, 2, 2>>;
    static constexpr Access access = Access::elements;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.1;
};

struct MfmaF32 : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<MfmaAtom<float>, 128, 128, 2, 2>>;
    static constexpr Inputs inputs = Inputs::f32;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.85;
};

void add_mfma_instances(Table<Problem>& table) {
    add_rows<Tiling<MfmaLarge>, Split::stream_k>(table, "mfma_256x256");
    add_rows<Tiling<MfmaMedium>, Split::split_k, Split::stream_k>(table, "mfma_128x128");
    add_rows<Tiling<MfmaFewRows>, Split::split_k>(table, "mfma_32x64");
    add_rows<Tiling<MfmaStrided>, Split::split_k>(table, "mfma_64x64_strided");
    add_rows<Tiling<MfmaF32>, Split::stream_k>(table, "mfma_f32_128x128");
}

} // namespace cw::gemm
