// The backward pass on Hopper, for heads over 128.
#include "dispatch/workspace.hpp"
#include "ops/attention/variants.hpp"
#include "ops/attention/wgmma_paired_kernel.hpp"

namespace cw::attention {

template <int Size, int ValueSize>
struct WgmmaPairedRow {
    using Arch = Hopper;
    static constexpr Profile profile{Size, group_lines, group_lines, 1, UntiledScores::options, true, 0.6, ValueSize};

    static Offer assess(const Device& device, const Backward& problem) {
        if (const char* reason = refusal(profile, problem)) return Offer::refuse(reason);
        if (const char* reason = tma_refusal(problem.in, {&problem.d_o, &problem.dq, &problem.dk, &problem.dv}))
            return Offer::refuse(reason);
        if (problem.dbias.present()) return Offer::refuse("it gives no dbias");
        return Offer::accept(estimate_backward(device, profile, problem.in, 7),
                             plan_backward(device, group_lines, problem, nullptr).workspace_bytes +
                                 CW_WORKSPACE_ALIGNMENT);
    }

    static void launch(const Queue& queue, const Backward& problem, void* workspace) {
        const BackwardPlan plan = plan_backward(queue.device, group_lines, problem, workspace);
        auto* const counters = workspace_part<uint32_t>(workspace, plan.workspace_bytes);
        gather_statistics(queue, problem, plan.statistics);
        find_origins_by_mma(queue, problem, plan.statistics, UntiledScores::folds_scale);
        launch_side<true>(queue, problem, plan, counters);
        launch_side<false>(queue, problem, plan, counters + 1);
    }

  private:
    template <bool OwnsKeys>
    static void launch_side(const Queue& queue, const Backward& problem, const BackwardPlan& plan, uint32_t* counter) {
        const Inputs& in = problem.in;
        const auto boxes = [&](const View& view, int heads) {
            return TmaView::make(view, in.batches, heads, group_lines);
        };
        WgmmaPairedParams params{{boxes(in.q, in.heads), boxes(problem.d_o, in.heads)},
                                 {boxes(in.k, in.key_heads), boxes(in.v, in.key_heads)},
                                 problem,
                                 plan.statistics,
                                 TileQueue::start(queue, make_order(queue.device, in, group_lines, OwnsKeys), counter)};
        if (OwnsKeys) std::swap(params.own, params.other);
        dispatch_input_type(in, [&]<class T>(T) {
            cw::launch<WgmmaPairedKernel<T, Size, ValueSize, OwnsKeys>>(queue, {params.queue.blocks}, params);
        });
    }
};

void add_paired_instances(Table<Backward>& table) {
    add_rows<WgmmaPairedRow<192, 128>>(table, "wgmma_192x128");
    add_rows<WgmmaPairedRow<256, 256>>(table, "wgmma_256");
}

} // namespace cw::attention
