// MFMA, WMMA and mma.sync. Each configuration has a kernel for f16 and bf16 by 4 and 8 bits.
#include "ops/quant/weight_only_plan.hpp"
#include "ops/quant/weight_shape.hpp"
#include "tile/product/async_loop.hpp"
#include "tile/product/staged_loop.hpp"
#include "tile/product/tiled_kernel.hpp"

namespace cw::quant {

template <Overlap Cover>
struct WeightMfmaLarge {
    template <class T, int Bits>
    using Loop = StagedLoop<WeightShape<MfmaAtom<T>, Bits, 128, 1, 4>, 1, Cover>;
    static constexpr int resident = 2;
    static constexpr double efficiency = Cover == Overlap::intrawave ? 0.65 : 0.6;
};

// Bound by memory: three steps of four blocks keep 48 KiB of 4-bit codes in flight on each compute unit.
struct WeightMfmaFewRows {
    template <class T, int Bits>
    using Loop = StagedLoop<WeightShape<MfmaAtom<T>, Bits, 32, 1, 4>, 3>;
    static constexpr int resident = 4;
    static constexpr double efficiency = 0.4;
};

struct WeightWmmaLarge {
    template <class T, int Bits>
    using Loop = StagedLoop<WeightShape<WmmaAtom<T>, Bits, 128, 2, 4>>;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.6;
};

struct WeightWmmaFewRows {
    template <class T, int Bits>
    using Loop = StagedLoop<WeightShape<WmmaAtom<T>, Bits, 16, 1, 4>, 2>;
    static constexpr int resident = 4;
    static constexpr double efficiency = 0.3;
};

struct WeightMmaLarge {
    template <class T, int Bits>
    using Loop = AsyncLoop<WeightShape<MmaAtom<T>, Bits, 128, 2, 4>, 3>;
    static constexpr int resident = 1;
    static constexpr double efficiency = 0.7;
};

struct WeightMmaFewRows {
    template <class T, int Bits>
    using Loop = AsyncLoop<WeightShape<MmaAtom<T>, Bits, 16, 1, 4>, Bits == 4 ? 6 : 4>;
    static constexpr int resident = 3;
    static constexpr double efficiency = 0.3;
};

template <class Configuration>
class WeightTiling {
    template <class T, int Bits, class Loop = typename Configuration::template Loop<T, Bits>>
    using Kernel = TiledKernel<Loop, ChunkSource<typename Loop::template Layout<Loop::Shape::m, Major::k>>,
                               PanelSource<Bits, Loop::Shape::threads>, Configuration::resident,
                               TiledParams<MatrixView, PackedWeights, Epilogue>>;

  public:
    using Arch = typename Kernel<Half, 4>::Arch;
    static constexpr int shared_bytes = std::max(shared_bytes_of<Kernel<Half, 4>>, shared_bytes_of<Kernel<Half, 8>>);

    static WeightOnlyProfile profile(const Device& device) {
        return {profile_of_loop<typename Configuration::template Loop<Half, 4>>(
                    device, Configuration::resident, shared_bytes, Configuration::efficiency),
                Access::chunks};
    }

    static void multiply(const Queue& queue, const WeightOnlyProblem& problem, const WeightOnlyPlan& plan) {
        const auto launch_kernel = problem.weights.is_f16 ? launcher<Half>(problem) : launcher<BFloat16>(problem);
        launch_kernel(queue, {plan.tiles.blocks},
                      {plan.a.view, problem.weights, plan.tiles.schedule, plan.partials, problem.epilogue});
    }

  private:
    template <class T>
    static auto launcher(const WeightOnlyProblem& problem) {
        return problem.weights.bits == 4 ? launch<Kernel<T, 4>> : launch<Kernel<T, 8>>;
    }
};

void add_weight_only_tiled_instances(Table<WeightOnlyProblem>& table) {
    constexpr Split split_k = Split::split_k;
    constexpr Split stream_k = Split::stream_k;
    add_rows<WeightTiling<WeightMfmaLarge<Overlap::intrawave>>, split_k, stream_k>(table, "mfma_128x128_intrawave");
    add_rows<WeightTiling<WeightMfmaLarge<Overlap::interwave>>, split_k, stream_k>(table, "mfma_128x128_interwave");
    add_rows<WeightTiling<WeightMfmaFewRows>, split_k, stream_k>(table, "mfma_32x128");
    add_rows<WeightTiling<WeightWmmaLarge>, split_k, stream_k>(table, "wmma_128x128");
    add_rows<WeightTiling<WeightWmmaFewRows>, split_k, stream_k>(table, "wmma_16x128");
    add_rows<WeightTiling<WeightMmaLarge>, split_k, stream_k>(table, "mma_128x128");
    add_rows<WeightTiling<WeightMmaFewRows>, split_k, stream_k>(table, "mma_16x128");
}

} // namespace cw::quant
