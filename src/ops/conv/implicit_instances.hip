// GEMM's main loops, with the patches as A and the filters as B.
#include "ops/conv/patch_source.hpp"
#include "ops/conv/plan.hpp"
#include "tile/atoms/byte_atoms.hpp"
#include "tile/product/async_loop.hpp"
#include "tile/product/staged_loop.hpp"
#include "tile/product/tiled_kernel.hpp"

namespace cw::conv {

template <class T, class ForBytes, class ForHalves>
using ByType = std::conditional_t<sizeof(T) == 1, ForBytes, ForHalves>;

// Each has 128 pixels to a tile, and `N` filters.
template <class Chip, int N>
struct MfmaConv {
    template <class T>
    using Loop = StagedLoop<BlockShape<ByType<T, ByteMfmaAtom<Chip, int8_t>, MfmaAtom<T>>, 128, N, 2, 2>>;
    static constexpr int resident = 2;
    static constexpr double efficiency = N == 128 ? 0.65 : 0.5;
};

// Here and for mma.sync, the patches' addresses leave a wave the registers for 32 filters and no more.
template <int N>
struct WmmaConv {
    template <class T>
    using Loop = StagedLoop<BlockShape<ByType<T, ByteWmmaAtom<int8_t>, WmmaAtom<T>>, 128, N, 4, N / 32>>;
    static constexpr int resident = 128 / N;
    static constexpr double efficiency = N == 128 ? 0.55 : 0.5;
};

template <int N>
struct MmaConv {
    template <class T>
    using Loop = AsyncLoop<BlockShape<ByType<T, ByteMmaAtom<int8_t>, MmaAtom<T>>, 128, N, 2, N / 32>, 3>;
    static constexpr int resident = 128 / N;
    static constexpr double efficiency = N == 128 ? 0.72 : 0.65;
};

template <class Configuration>
class ImplicitTiling {
    template <class T, class Loop = typename Configuration::template Loop<T>>
    using Kernel = TiledKernel<Loop, PatchSource<typename Loop::template Layout<Loop::Shape::m, Major::k>>,
                               ChunkSource<typename Loop::template Layout<Loop::Shape::n, Major::k>>,
                               Configuration::resident, TiledParams<PatchView, MatrixView, ConvEpilogue>>;

  public:
    using Arch = typename Kernel<int8_t>::Arch;
    static constexpr int shared_bytes = shared_bytes_of<Kernel<int8_t>>;

    static KernelProfile profile(const Device& device) {
        return {profile_of_loop<typename Configuration::template Loop<int8_t>>(device, Configuration::resident,
                                                                               shared_bytes, Configuration::efficiency),
                Access::chunks};
    }

    static void multiply(const Queue& queue, const Problem& problem, const Plan& plan) {
        const PatchView patches{plan.x, plan.epilogue.geometry, Divisor::of(plan.channels),
                                static_cast<int>(plan.epilogue.pixels), static_cast<int>(plan.filter.depth)};
        dispatch_input_type(problem.dtype, [&]<class T>(T) {
            launch<Kernel<T>>(queue, {plan.tiles.blocks},
                              {patches, plan.filter, plan.tiles.schedule, plan.partials, plan.epilogue});
        });
    }
};

void add_implicit_instances(Table<Problem>& table) {
    add_rows<ImplicitTiling<MfmaConv<Cdna2, 128>>, Split::stream_k>(table, "mfma_128x128");
    add_rows<ImplicitTiling<MfmaConv<Cdna2, 64>>, Split::split_k>(table, "mfma_128x64");
    add_rows<ImplicitTiling<MfmaConv<Cdna3, 128>>, Split::stream_k>(table, "mfma_128x128");
    add_rows<ImplicitTiling<MfmaConv<Cdna3, 64>>, Split::split_k>(table, "mfma_128x64");
    add_rows<ImplicitTiling<WmmaConv<128>>, Split::stream_k>(table, "wmma_128x128");
    add_rows<ImplicitTiling<WmmaConv<64>>, Split::split_k>(table, "wmma_128x64");
    add_rows<ImplicitTiling<MmaConv<128>>, Split::stream_k>(table, "mma_128x128");
    add_rows<ImplicitTiling<MmaConv<64>>, Split::split_k>(table, "mma_128x64");
}

} // namespace cw::conv
