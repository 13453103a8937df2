#include "ops/recurrent/ssd/instances.hpp"

namespace cw::recurrent {

struct MmaSsd {
    template <class T, int Size, bool Reads>
    using Of = WalkShape<Size == 128 ? 64 : 32, Size, 2, 2>;
    static constexpr double efficiency = 0.25;
};

// Chunks of 32 let two blocks share the LDS, so that each SIMD has a second wave to run.
struct MfmaSsd {
    template <class T, int Size, bool Reads>
    using Of = WalkShape<32, Size, Size == 128 ? 2 : 1>;
    static constexpr double efficiency = 0.2;
};

// 160 KiB hold two blocks with longer chunks, or with a state of 256.
struct DeepMfmaSsd {
    template <class T, int Size, bool Reads>
    using Of = WalkShape<Size == 128 ? 64 : 32, Size, 2>;
    static constexpr double efficiency = 0.15;
};

// A state of 256 leaves few registers for a chunk.
struct WmmaSsd {
    template <class T, int Size, bool Reads>
    using Of = WalkShape<Size == 128 ? 32 : 16, Size, 2>;
    static constexpr double efficiency = 0.3;
};

Methods tiled_ssd_methods() {
    Methods methods;
    add_method<SsdKernels<MmaUnit, MmaSsd>>(methods, "mma", tiled_gradient);
    add_method<SsdKernels<MfmaUnit, MfmaSsd>>(methods, "mfma", tiled_gradient);
    add_method<SsdKernels<WmmaUnit, WmmaSsd>>(methods, "wmma", tiled_gradient);
    add_method<SsdKernels<DeepMfmaUnit, DeepMfmaSsd>>(methods, "mfma", tiled_gradient);
    add_method<SsdKernels<CompactWmmaUnit, WmmaSsd>>(methods, "wmma", tiled_gradient);
    return methods;
}

} // namespace cw::recurrent
