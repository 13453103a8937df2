// The instance that takes any problem, and the launches around every instance's own.
#include "ops/quant/weight_only_plan.hpp"
#include "tile/product/gather_source.hpp"
#include "tile/product/pack.hpp"
#include "tile/product/staged_loop.hpp"
#include "tile/product/tiled_kernel.hpp"

namespace cw::quant {

// The activations in the weights' packed order.
struct ReorderedView {
    int64_t outer;
    int64_t depth;
    MatrixView a;
    PackedWeights weights;

    static ReorderedView of(const WeightOnlyProblem& problem) {
        return {problem.a.outer, problem.weights.depth, problem.a, problem.weights};
    }

    [[nodiscard]] CW_DEVICE uint16_t bits_at(int64_t row, int64_t position) const {
        const int64_t k = weights.row_at(position);
        return k < 0 ? 0 : static_cast<const uint16_t*>(a.data)[row * a.outer_stride + k * a.k_stride];
    }
    [[nodiscard]] CW_DEVICE float at(int64_t row, int64_t position) const {
        const uint16_t bits = bits_at(row, position);
        return weights.is_f16 ? to_float(Half{bits}) : to_float(BFloat16{bits});
    }
};

struct DequantisedView {
    int64_t outer;
    int64_t depth;
    PackedWeights weights;

    [[nodiscard]] CW_DEVICE float at(int64_t column, int64_t position) const {
        return weights.weight(column, static_cast<int>(position));
    }
};

// A thread writes a chunk.
struct ReorderActivations : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;
    static constexpr int length = per_chunk<uint16_t>;

    struct Params {
        ReorderedView view;
        uint16_t* destination;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const int64_t first = (block * threads + thread_index()) * length;
        const int64_t row = first / params.view.depth;
        if (row >= params.view.outer) return;
        Vector<uint16_t, length> chunk;
        CW_UNROLL
        for (int index = 0; index < length; ++index) {
            chunk[index] = params.view.bits_at(row, first - row * params.view.depth + index);
        }
        store(params.destination + first, chunk);
    }
};

template <int WaveSize>
struct WeightGeneral {
    using Loop = StagedLoop<BlockShape<FmaAtom<WaveSize>, 64, 64, 2, 128 / WaveSize>>;
    using Layout = typename Loop::template Layout<64, Major::k>;
    using Kernel = TiledKernel<Loop, GatherSource<Layout, ReorderedView>, GatherSource<Layout, DequantisedView>, 1,
                               TiledParams<ReorderedView, DequantisedView, Epilogue>>;
    using Arch = typename Kernel::Arch;
    static constexpr int shared_bytes = shared_bytes_of<Kernel>;

    static WeightOnlyProfile profile(const Device& device) {
        return {profile_of_loop<Loop>(device, 1, shared_bytes, 0.1), Access::elements};
    }

    static void multiply(const Queue& queue, const WeightOnlyProblem& problem, const WeightOnlyPlan& plan) {
        const PackedWeights& weights = problem.weights;
        launch<Kernel>(queue, {plan.tiles.blocks},
                       {ReorderedView::of(problem),
                        {weights.n, weights.depth, weights},
                        plan.tiles.schedule,
                        plan.partials,
                        problem.epilogue});
    }
};

void add_weight_only_general_instances(Table<WeightOnlyProblem>& table) {
    add_rows<WeightGeneral<32>, Split::split_k>(table, "general");
    add_rows<WeightGeneral<64>, Split::split_k>(table, "general");
}

void execute(const Queue& queue, const WeightOnlyProblem& problem, const WeightOnlyProfile& kernel, Split split,
             void* workspace, void (*multiply)(const Queue&, const WeightOnlyProblem&, const WeightOnlyPlan&)) {
    WeightOnlyPlan plan = make_plan(queue.device, problem, kernel, split);
    plan.partials.slots = workspace_part<float>(workspace, plan.partials_offset);
    plan.a.place(workspace);
    if (plan.reorders_a) {
        using Kernel = ReorderActivations;
        auto* const reordered = workspace_part<uint16_t>(workspace, plan.a.pack_offset);
        launch<Kernel>(queue, {divide_up(problem.a.outer * problem.weights.depth, Kernel::threads * Kernel::length)},
                       {ReorderedView::of(problem), reordered});
        plan.a.view.data = reordered;
    }

    pack_operands<uint16_t>(queue, plan.a.pack, {});
    multiply(queue, problem, plan);
    reduce_partials(queue, plan.tiles.schedule, plan.partials, problem.epilogue);
}

} // namespace cw::quant
