// GEMM's main loops on matrix cores. Each family of chips has a tile for many tokens, and one for decoding.
#include "dispatch/product_rows.hpp"
#include "ops/moe/grouped_kernel.hpp"
#include "tile/product/async_loop.hpp"
#include "tile/product/staged_loop.hpp"

namespace cw::moe {

// One wave a SIMD, with its sums in all the accumulation registers.
struct MfmaLarge {
    template <class T>
    using Loop = StagedLoop<BlockShape<MfmaAtom<T, 32>, 256, 256, 2, 2>>;
    static constexpr int resident = 1;
    static constexpr double efficiency = 0.8;
};

struct MfmaMedium {
    template <class T>
    using Loop = StagedLoop<BlockShape<MfmaAtom<T>, 128, 128, 2, 2>>;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.68;
};

// Bound by memory: two steps of three blocks keep 96 KiB of weights in flight on each compute unit.
struct MfmaFewRows {
    template <class T>
    using Loop = StagedLoop<BlockShape<MfmaAtom<T>, 32, 128, 1, 4>, 2>;
    static constexpr int resident = 3;
    static constexpr double efficiency = 0.4;
};

struct WmmaLarge {
    template <class T>
    using Loop = StagedLoop<BlockShape<WmmaAtom<T>, 128, 128, 2, 4>>;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.7;
};

struct WmmaFewRows {
    template <class T>
    using Loop = StagedLoop<BlockShape<WmmaAtom<T>, 32, 128, 1, 8>, 2>;
    static constexpr int resident = 3;
    static constexpr double efficiency = 0.35;
};

struct MmaLarge {
    template <class T>
    using Loop = AsyncLoop<BlockShape<MmaAtom<T>, 128, 128, 2, 2>, 3>;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.85;
};

struct MmaFewRows {
    template <class T>
    using Loop = AsyncLoop<BlockShape<MmaAtom<T>, 32, 128, 1, 4>, 4>;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.45;
};

template <class Configuration>
class Tiling {
    template <class T, Major Order, class Loop = typename Configuration::template Loop<T>>
    using Kernel = GroupedKernel<Loop, ChunkOperands<Loop, Order>, Configuration::resident>;

  public:
    using Arch = typename Kernel<Half, Major::k>::Arch;
    static constexpr int shared_bytes = shared_bytes_of<Kernel<Half, Major::k>>;

    static KernelProfile profile(const Device& device) {
        return {profile_of_loop<typename Configuration::template Loop<Half>>(
                    device, Configuration::resident, shared_bytes,
                    Configuration::efficiency * rates_of(device).mma_share),
                Access::chunks};
    }

    static void multiply(const Queue& queue, const Plan& plan) {
        (plan.params.a.first.dtype == CW_F16 ? launch_for<Half> : launch_for<BFloat16>)(queue, plan);
    }

  private:
    template <class T>
    static void launch_for(const Queue& queue, const Plan& plan) {
        const auto launch_kernel =
            plan.major == Major::k ? launch<Kernel<T, Major::k>> : launch<Kernel<T, Major::outer>>;
        launch_kernel(queue, {plan.params.blocks}, plan.params);
    }
};

void add_tiled_instances(Table<Product>& table) {
    add_rows<Tiling<MfmaLarge>>(table, "mfma_256x256");
    add_rows<Tiling<MfmaMedium>, Summing::atomic>(table, "mfma_128x128");
    add_rows<Tiling<MfmaFewRows>, Summing::split_k, Summing::atomic>(table, "mfma_32x128");
    add_rows<Tiling<WmmaLarge>, Summing::atomic>(table, "wmma_128x128");
    add_rows<Tiling<WmmaFewRows>, Summing::split_k, Summing::atomic>(table, "wmma_32x128");
    add_rows<Tiling<MmaLarge>, Summing::atomic>(table, "mma_128x128");
    add_rows<Tiling<MmaFewRows>, Summing::split_k, Summing::atomic>(table, "mma_32x128");
}

} // namespace cw::moe
