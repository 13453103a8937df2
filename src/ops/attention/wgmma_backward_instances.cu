// The backward pass on Hopper.
#include "dispatch/workspace.hpp"
#include "ops/attention/variants.hpp"
#include "ops/attention/wgmma_backward_kernel.hpp"
#include "ops/attention/wgmma_bias_kernel.hpp"
#include "platform/host/runtime.hpp"

namespace cw::attention {

template <int Size, class Hooks, bool Atomic, int EfficiencyPercent>
struct WgmmaBackwardRow {
    using Arch = Hopper;
    static constexpr Profile profile{
        Size, WgmmaShape::own_lines, 64, 1, Hooks::options, !Hooks::folds_scale, EfficiencyPercent / 100.0};

    static Offer assess(const Device& device, const Backward& problem) {
        const Inputs& in = problem.in;
        if (const char* reason = refusal(profile, problem)) return Offer::refuse(reason);
        if (const char* reason = tma_refusal(in, {&problem.d_o, &problem.dq, &problem.dk, &problem.dv}))
            return Offer::refuse(reason);
        if (Atomic && !problem.allow_atomics) return Offer::refuse("it adds with atomics, and allow_atomics is 0");
        if (Atomic && (in.queries.packed() || in.keys.are_ragged())) {
            return Offer::refuse("it takes no packed sequences and no key lengths");
        }
        const BackwardPlan plan = plan_backward(device, profile.own_lines, problem, nullptr);
        return Offer::accept(estimate_backward(device, profile, in, Atomic ? 5 : 7),
                             plan.workspace_bytes + CW_WORKSPACE_ALIGNMENT + bytes_of_sums(problem, plan));
    }

    static void launch(const Queue& queue, const Backward& problem, void* workspace) {
        const BackwardPlan plan = plan_backward(queue.device, profile.own_lines, problem, workspace);
        auto* const counters = workspace_part<uint32_t>(workspace, plan.workspace_bytes);
        const QuerySums sums{workspace_part<float>(counters, CW_WORKSPACE_ALIGNMENT)};
        if (Atomic) platform::fill(queue, sums.values, 0, bytes_of_sums(problem, plan));
        gather_statistics(queue, problem, plan.statistics);
        find_origins_by_mma(queue, problem, plan.statistics, Hooks::folds_scale);
        if constexpr (Atomic) {
            launch_side<Gradients::all>(queue, problem, plan, counters, sums);
            const Order order = make_order(queue.device, problem.in, QuerySums::lines, false);
            dispatch_input_type(problem.in, [&]<class T>(T) {
                cw::launch<FinishQuerySums<T>>(
                    queue, {order.count()},
                    {problem.dq, problem.in.queries, plan.statistics, sums, order, problem.in.scale});
            });
        } else {
            launch_side<Gradients::keys>(queue, problem, plan, counters, {});
            launch_side<Gradients::queries>(queue, problem, plan, counters + 1, {});
        }
        if constexpr (Hooks::has_bias) {
            if (plan.bias.blocks != 0) launch_bias(queue, problem, plan);
        }
    }

  private:
    // They follow the queues' counters.
    static size_t bytes_of_sums(const Backward& problem, const BackwardPlan& plan) {
        const size_t queries = Atomic ? plan.statistics.head_stride * problem.in.heads : 0;
        return queries * QuerySums::size * sizeof(float);
    }

    static void launch_bias(const Queue& queue, const Backward& problem, const BackwardPlan& plan) {
        const Inputs& in = problem.in;
        const auto boxes = [&](const View& view, int heads) {
            return TmaView::make(view, in.batches, heads, profile.own_lines);
        };
        const WgmmaBiasParams params{{boxes(in.q, in.heads), boxes(problem.d_o, in.heads)},
                                     {boxes(in.k, in.key_heads), boxes(in.v, in.key_heads)},
                                     bias_for_tma(in, profile.own_lines),
                                     {problem, plan.statistics, plan.bias},
                                     static_cast<int>(smaller<int64_t>(plan.bias.blocks, queue.device.compute_units))};
        dispatch_input_type(in,
                            [&]<class T>(T) { cw::launch<WgmmaBiasKernel<T, Size>>(queue, {params.blocks}, params); });
        sum_bias_parts(queue, problem, plan.bias);
    }

    template <Gradients Which>
    static void launch_side(const Queue& queue, const Backward& problem, const BackwardPlan& plan, uint32_t* counter,
                            QuerySums sums) {
        constexpr bool owns_keys = Which != Gradients::queries;
        const Inputs& in = problem.in;
        constexpr int other_lines = WgmmaBackwardKernel<Half, Size, Hooks, Which>::other_lines;
        const int query_lines = owns_keys ? other_lines : profile.own_lines;
        const int key_lines = owns_keys ? profile.own_lines : other_lines;
        WgmmaBackwardParams params{
            {TmaView::make(in.q, in.batches, in.heads, query_lines),
             TmaView::make(problem.d_o, in.batches, in.heads, query_lines)},
            {TmaView::make(in.k, in.batches, in.key_heads, key_lines),
             TmaView::make(in.v, in.batches, in.key_heads, key_lines)},
            bias_for_tma(in, query_lines),
            problem,
            plan.statistics,
            sums,
            TileQueue::start(queue, make_order(queue.device, in, profile.own_lines, owns_keys), counter)};
        if (owns_keys) std::swap(params.own, params.other);
        dispatch_input_type(in, [&]<class T>(T) {
            cw::launch<WgmmaBackwardKernel<T, Size, Hooks, Which>>(queue, {params.queue.blocks}, params);
        });
    }
};

void add_wgmma_instances(Table<Backward>& table) {
    add_rows<WgmmaBackwardRow<64, PlainScores, false, 70>>(table, "wgmma_64_plain");
    add_rows<WgmmaBackwardRow<128, PlainScores, false, 80>>(table, "wgmma_128_plain");
    add_rows<WgmmaBackwardRow<128, PlainScores, true, 70>>(table, "wgmma_128_atomic");
    add_rows<WgmmaBackwardRow<64, AnyScores, false, 55>>(table, "wgmma_64");
    add_rows<WgmmaBackwardRow<128, AnyScores, false, 65>>(table, "wgmma_128");
    add_paired_instances(table);
}

} // namespace cw::attention
