// The tiled backward instances.
#include "ops/ssm/scan/backward_plan.hpp"
#include "ops/ssm/scan/gradient_kernel.hpp"
#include "ops/ssm/scan/walk_shapes.hpp"

namespace cw::ssm {

template <class Chips, bool Chunked>
struct TiledBackward {
    using Arch = Chips;
    using Summarizer = Broad<Arch>;
    static_assert(Summarizer::channels == gradient_slab_channels);
    static constexpr int resident_blocks = GradientKernel<Arch, BFloat16>::resident_blocks;
    static constexpr Pace pace =
        Arch::wave_size == 64 ? Pace{400, 550, resident_blocks} : Pace{250, 560, resident_blocks};

    static Schedule schedule(const Device& device, const Scan& scan) {
        if (Chunked) return chunked_schedule(device, scan, gradient_slab_channels, pace, Summarizer::pace);
        return unchunked_schedule(device, scan, gradient_slab_channels, pace);
    }

    static Offer assess(const Device& device, const BackwardProblem& problem) {
        const char* refusal = tiled_refusal(
            problem, {&problem.grad_out, &problem.grad_u, &problem.grad_delta, &problem.grad_z, &problem.out},
            problem.checkpoints);
        if (refusal != nullptr) return Offer::refuse(refusal);
        const auto [chunks, cost] = schedule(device, problem);
        BackwardPlan plan(device, problem, problem.partition(gradient_slab_channels, chunks));
        const SummaryLayout summaries(plan.layout, problem, chunks);
        return Offer::accept(cost, plan.layout.bytes());
    }

    static void launch(const Queue& queue, const BackwardProblem& problem, void* workspace) {
        BackwardPlan plan(queue.device, problem,
                          problem.partition(gradient_slab_channels, schedule(queue.device, problem).chunks));
        const Partition& partition = plan.partition();
        const auto signal = [&](const Field& field) { return Signal::of(field, partition.group_channels); };
        const GradientParams params{
            problem,
            partition,
            signal(problem.u),
            signal(problem.delta),
            signal(problem.z),
            signal(problem.grad_out),
            signal(problem.grad_u),
            signal(problem.grad_delta),
            signal(problem.grad_z),
            signal(problem.out),
            common_access({signal(problem.u), signal(problem.delta), signal(problem.z), signal(problem.grad_out),
                           signal(problem.grad_u), signal(problem.grad_delta), signal(problem.grad_z)}),
            problem.grad_last_state,
            problem.grad_initial_state,
            static_cast<const float*>(plan.checkpoints(queue, workspace)),
            SummaryLayout(plan.layout, problem, partition.chunks).in(workspace),
            plan.partials(workspace)};
        if constexpr (Chunked) {
            launch_walk<Summarizer, Walk::adjoint_summary>(queue, {problem,
                                                                   partition,
                                                                   params.grad_out,
                                                                   params.delta,
                                                                   params.z,
                                                                   {},
                                                                   {},
                                                                   params.access,
                                                                   {},
                                                                   nullptr,
                                                                   params.summaries});
        }
        dispatch_float_type(problem.u.first.dtype,
                            [&]<class T>(T) { cw::launch<GradientKernel<Arch, T>>(queue, {plan.blocks()}, params); });
        plan.finish(queue, workspace);
    }
};

template <class Arch>
void add_backward_instances(Table<BackwardProblem>& table) {
    table.add<TiledBackward<Arch, false>>("tiled");
    table.add<TiledBackward<Arch, true>>("tiled_chunked");
}

void add_tiled_instances(Table<BackwardProblem>& table) {
    add_backward_instances<Wave<64>>(table);
    add_backward_instances<SmallSharedWave32>(table);
    add_backward_instances<Ampere>(table);
}

} // namespace cw::ssm
