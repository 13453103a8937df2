#include "ops/causal_conv/channel_forward_kernel.hpp"
#include "ops/causal_conv/forward_edges_kernel.hpp"
#include "ops/causal_conv/masks_kernel.hpp"
#include "ops/causal_conv/plan.hpp"
#include "ops/causal_conv/time_forward_kernel.hpp"
#include "ops/causal_conv/wide_kernels.hpp"

namespace cw::causal_conv {
namespace {

template <class T, int Together, int ResidentBlocks, int MostSteps>
struct ForwardTime {
    using Kernel = TimeForward<T, Together, ResidentBlocks>;

    static Offer offer(const Device& device, const Forward& problem) { return time_offer<T>(device, problem); }

    static void enqueue(const Queue& queue, const Forward& problem, const uint32_t* masks) {
        const Pieces pieces = pieces_of<T>(queue.device, problem, problem.y, MostSteps, false);
        launch<Kernel>(queue, {blocks_of(problem, pieces, Kernel::threads)}, {problem, pieces, masks});
    }
};

template <class Runs, int Together, int ResidentBlocks, int MostTokens>
struct ForwardChannels {
    using Kernel = ChannelForward<Runs, Together, ResidentBlocks>;

    static Offer offer(const Device& device, const Forward& problem) { return channel_offer<Runs>(device, problem); }

    static void enqueue(const Queue& queue, const Forward& problem, const uint32_t* masks) {
        const Strips strips = strips_of(queue.device, problem, Runs::length, MostTokens, 0);
        launch<Kernel>(queue, {parts_of(problem, strips, Kernel::threads) * strips.channel_blocks},
                       {problem, strips, masks});
    }
};

void enqueue_edges(const Queue& queue, const Forward& problem) {
    launch<ForwardEdges>(queue, {divide_up(problem.sequences.count() * problem.channels, ForwardEdges::threads)},
                         problem);
}

// A layout's main kernel, between the masks and the edges if the problem needs those.
template <class Layout>
struct ForwardRow {
    using Arch = AnyChip;
    using Masks = MasksKernel<false>;

    static Offer assess(const Device& device, const Forward& problem) {
        Offer offer = Layout::offer(device, problem);
        if (offer.refusal == nullptr && problem.sequences.are_ragged())
            offer.workspace_bytes = Masks::workspace_bytes(problem);
        return offer;
    }

    static void launch(const Queue& queue, const Forward& problem, void* workspace) {
        const Sequences& sequences = problem.sequences;
        auto* const masks = sequences.are_ragged() ? static_cast<uint32_t*>(workspace) : nullptr;
        if (sequences.are_ragged()) Masks::enqueue(queue, {problem, sequences, masks, problem.bad_count});
        if (problem.elements() != 0) Layout::enqueue(queue, problem, masks);
        if (sequences.initial_state.present() || problem.writes_states()) enqueue_edges(queue, problem);
    }
};

struct ForwardGeneral {
    using Arch = AnyChip;
    using Narrow = ForwardRow<ForwardChannels<ElementRuns, 8, 4, 64>>;

    static Offer assess(const Device& device, const Forward& problem) {
        if (!problem.is_wide()) return Narrow::assess(device, problem);
        return Offer::accept(cost_of(device, problem, 2 * problem.width));
    }

    static void launch(const Queue& queue, const Forward& problem, void* workspace) {
        if (!problem.is_wide()) return Narrow::launch(queue, problem, workspace);
        cw::launch<WideSums<Forward>>(queue, {WideKernel::blocks_for(problem.elements())}, {problem, problem.y});
        if (problem.writes_states()) enqueue_edges(queue, problem);
    }
};

template <class T>
void add_type(Table<Forward>& table) {
    const std::string type = cw_dtype_name(TypedRuns<T>::dtype);
    table.add<ForwardRow<ForwardTime<T, 4, 8, 16>>>(type + "_time");
    table.add<ForwardRow<ForwardChannels<TypedRuns<T, 4>, 16 / sizeof(T), 6, 32>>>(type + "_channels");
}

} // namespace

void add_forward_instances(Table<Forward>& table) {
    add_type<BFloat16>(table);
    add_type<Half>(table);
    add_type<float>(table);
    table.add<ForwardGeneral>("general");
}

} // namespace cw::causal_conv
