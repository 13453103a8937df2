#include "dispatch/workspace.hpp"
#include "ops/causal_conv/backward_edges_kernel.hpp"
#include "ops/causal_conv/channel_backward_kernel.hpp"
#include "ops/causal_conv/masks_kernel.hpp"
#include "ops/causal_conv/plan.hpp"
#include "ops/causal_conv/time_backward_kernel.hpp"
#include "ops/causal_conv/wide_kernels.hpp"
#include "tile/rows/column_sums.hpp"

namespace cw::causal_conv {
namespace {

template <int WaveSize, class T, int ResidentBlocks, int MostSteps>
struct BackwardTime {
    using Kernel = TimeBackward<WaveSize, T, ResidentBlocks>;

    static Offer offer(const Device& device, const Backward& problem) { return time_offer<T>(device, problem); }

    static Pieces pieces_for(const Device& device, const Backward& problem) {
        return pieces_of<T>(device, problem, problem.dx, MostSteps, true);
    }

    static int64_t parts(const Device& device, const Backward& problem) {
        return problem.batch * pieces_for(device, problem).count;
    }

    static void enqueue(const Queue& queue, const Backward& problem, const uint32_t* masks, float* partials) {
        const Pieces pieces = pieces_for(queue.device, problem);
        launch<Kernel>(queue, {blocks_of(problem, pieces, Kernel::threads)}, {problem, pieces, masks, partials});
    }
};

template <class Runs, int Together, int ResidentBlocks, int MostSteps>
struct BackwardChannels {
    using Kernel = ChannelBackward<Runs, Together, ResidentBlocks>;

    static Offer offer(const Device& device, const Backward& problem) { return channel_offer<Runs>(device, problem); }

    static Strips strips_for(const Device& device, const Backward& problem) {
        return strips_of(device, problem, Runs::length, MostSteps, Kernel::overlap);
    }

    static int64_t parts(const Device& device, const Backward& problem) {
        return parts_of(problem, strips_for(device, problem), Kernel::threads);
    }

    static void enqueue(const Queue& queue, const Backward& problem, const uint32_t* masks, float* partials) {
        const Strips strips = strips_for(queue.device, problem);
        launch<Kernel>(queue, {parts(queue.device, problem) * strips.channel_blocks},
                       {problem, strips, masks, partials});
    }
};

void sum_parts(const Queue& queue, const Backward& problem, const float* partials, int64_t parts) {
    using Sums = ColumnSums<Backward, gradient_planes>;
    Sums::Params params{partials, parts, problem.channels};
    const FloatMatrix& dweight = problem.dweight;
    for (int lag = 0; lag < problem.width && dweight.present(); ++lag) {
        params.sums[lag] = {dweight.at(0, problem.width - 1 - lag).data, dweight.dtype, 0, dweight.row_stride};
    }
    params.sums[most_taps] = problem.dbias;
    Sums::enqueue(queue, params);
}

// A layout's main kernel, between the masks and the edges if the problem needs those; then the sums over tokens.
template <class Layout>
struct BackwardRow {
    using Arch = typename Layout::Kernel::Arch;
    using Masks = MasksKernel<true>;

    struct Plan {
        bool has_masks;
        int64_t main_parts;
        int64_t edge_parts = 0;
        WorkspaceLayout workspace;
        size_t masks_offset = 0;
        size_t partials_offset = 0;

        Plan(const Device& device, const Backward& problem)
            : has_masks(problem.sequences.are_ragged() || problem.sequences.initial_state.present()),
              main_parts(problem.elements() != 0 ? Layout::parts(device, problem) : 0) {
            if (problem.sequences.initial_state.present() || problem.dlast_state.present()) {
                edge_parts =
                    smaller(problem.sequences.count(), divide_up(2 * threads_to_fill(device), problem.channels));
            }
            if (has_masks) masks_offset = workspace.add(Masks::workspace_bytes(problem));
            if (problem.sums_tokens()) {
                partials_offset =
                    workspace.add((main_parts + edge_parts) * gradient_planes * problem.channels * sizeof(float));
            }
        }
    };

    static Offer assess(const Device& device, const Backward& problem) {
        Offer offer = Layout::offer(device, problem);
        if (offer.refusal == nullptr) offer.workspace_bytes = Plan(device, problem).workspace.bytes();
        return offer;
    }

    static void launch(const Queue& queue, const Backward& problem, void* workspace) {
        const Plan plan(queue.device, problem);
        auto* const masks = plan.has_masks ? workspace_part<uint32_t>(workspace, plan.masks_offset) : nullptr;
        auto* const partials = workspace_part<float>(workspace, plan.partials_offset);
        const int64_t main_floats = problem.sums_tokens() ? plan.main_parts * gradient_planes * problem.channels : 0;

        if (plan.has_masks) Masks::enqueue(queue, {problem, problem.sequences, masks, problem.bad_count});
        if (plan.main_parts != 0) Layout::enqueue(queue, problem, masks, partials);
        cw::launch<BackwardEdges>(queue, {divide_up(plan.edge_parts * problem.channels, BackwardEdges::threads)},
                                  {problem, plan.edge_parts, partials + main_floats});
        if (problem.sums_tokens()) sum_parts(queue, problem, partials, plan.main_parts + plan.edge_parts);
    }
};

struct BackwardGeneral {
    using Arch = AnyChip;
    using Narrow = BackwardRow<BackwardChannels<ElementRuns, 4, 4, 64>>;

    static Offer assess(const Device& device, const Backward& problem) {
        if (!problem.is_wide()) return Narrow::assess(device, problem);
        return Offer::accept(cost_of(device, problem, 4 * problem.width), problem.elements() * sizeof(float));
    }

    static void launch(const Queue& queue, const Backward& problem, void* workspace) {
        if (!problem.is_wide()) return Narrow::launch(queue, problem, workspace);
        const bool by_time = problem.x.runs_along_time();
        const Signal dsums{{workspace, CW_F32, by_time ? 1 : problem.channels, by_time ? problem.length : 1},
                           problem.channels * problem.length};
        cw::launch<WideSums<Backward>>(queue, {WideKernel::blocks_for(problem.elements())}, {problem, dsums});
        cw::launch<WideInputGradients>(queue, {WideKernel::blocks_for(WideInputGradients::items(problem))},
                                       {problem, dsums});
        if (!problem.sums_tokens()) return;
        const int team_shift = by_time ? 0 : team_shift_for(problem.channels, 16); // a 32-byte sector of halves
        cw::launch<WideFilterGradients>(queue, {divide_up(problem.channels, 1 << team_shift) * (problem.width + 1)},
                                        {{problem, dsums}, team_shift});
    }
};

template <class T>
void add_type(Table<Backward>& table) {
    const std::string type = cw_dtype_name(TypedRuns<T>::dtype);
    table.add<BackwardRow<BackwardTime<32, T, 8, 20>>>(type + "_time");
    table.add<BackwardRow<BackwardTime<64, T, 6, 20>>>(type + "_time");
    table.add<BackwardRow<BackwardChannels<TypedRuns<T, 4>, 16 / sizeof(T), 3, 64>>>(type + "_channels");
}

} // namespace

void add_backward_instances(Table<Backward>& table) {
    add_type<BFloat16>(table);
    add_type<Half>(table);
    add_type<float>(table);
    table.add<BackwardGeneral>("general");
}

} // namespace cw::causal_conv
