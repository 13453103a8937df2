// The forward pass on Hopper.
#include "ops/attention/variants.hpp"
#include "ops/attention/wgmma_forward_kernel.hpp"

namespace cw::attention {

template <int Size, int Keys, int Stages, class Hooks, int Groups, int EfficiencyPercent, int ValueSize = Size>
struct WgmmaForwardRow {
    using Arch = Hopper;
    static constexpr Profile profile{Size,
                                     WgmmaGroups<Groups>::own_lines,
                                     Keys,
                                     1,
                                     Hooks::options,
                                     !Hooks::folds_scale,
                                     EfficiencyPercent / 100.0,
                                     ValueSize};

    static Offer assess(const Device& device, const Forward& problem) {
        if (const char* reason = refusal(profile, problem)) return Offer::refuse(reason);
        if (const char* reason = tma_refusal(problem.in, {&problem.o})) return Offer::refuse(reason);
        return Offer::accept(estimate(device, profile, problem.in, 2), CW_WORKSPACE_ALIGNMENT);
    }

    static void launch(const Queue& queue, const Forward& problem, void* workspace) {
        const Inputs& in = problem.in;
        const WgmmaForwardParams params{
            TmaView::make(in.q, in.batches, in.heads, profile.own_lines),
            TmaView::make(in.k, in.batches, in.key_heads, Keys),
            TmaView::make(in.v, in.batches, in.key_heads, Keys),
            bias_for_tma(in, profile.own_lines),
            problem,
            TileQueue::start(queue, make_order(queue.device, in, profile.own_lines, false), workspace)};
        dispatch_input_type(in, [&]<class T>(T) {
            cw::launch<WgmmaForwardKernel<T, Size, Keys, Stages, Hooks, Groups, ValueSize>>(
                queue, {params.queue.blocks}, params);
        });
    }
};

void add_wgmma_instances(Table<Forward>& table) {
    add_rows<WgmmaForwardRow<64, 128, 4, PlainScores, 2, 60>>(table, "wgmma_64_plain");
    add_rows<WgmmaForwardRow<128, 128, 2, PlainScores, 2, 80>>(table, "wgmma_128_plain");
    add_rows<WgmmaForwardRow<64, 128, 3, AnyScores, 2, 48>>(table, "wgmma_64");
    add_rows<WgmmaForwardRow<128, 64, 3, AnyScores, 2, 60>>(table, "wgmma_128");
    add_rows<WgmmaForwardRow<64, 128, 4, PlainScores, 3, 71>>(table, "wgmma_64_plain_192");
    add_rows<WgmmaForwardRow<64, 128, 2, BiasedScores, 3, 56>>(table, "wgmma_64_192");
    add_rows<WgmmaForwardRow<192, 128, 2, PlainScores, 2, 80, 128>>(table, "wgmma_192x128_plain");
    add_rows<WgmmaForwardRow<256, 64, 2, PlainScores, 2, 78>>(table, "wgmma_256_plain");
    add_rows<WgmmaForwardRow<256, 64, 2, UntiledScores, 2, 66>>(table, "wgmma_256");
}

} // namespace cw::attention
