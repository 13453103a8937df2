// The instances that take any scan.
#include "ops/ssm/scan/backward_plan.hpp"
#include "ops/ssm/scan/general_backward_kernel.hpp"
#include "ops/ssm/scan/general_forward_kernel.hpp"

namespace cw::ssm {
namespace {

// They are never the faster where a tiled instance will do.
constexpr double last_resort = 1e15;

template <template <class Number> class Kernel, class... Parts>
void launch_general(const Queue& queue, const Scan& scan, int64_t blocks, const Parts&... parts) {
    if (scan.parts == 2) return launch<Kernel<Complex<float>>>(queue, {blocks}, {parts...});
    launch<Kernel<float>>(queue, {blocks}, {parts...});
}

struct GeneralForward {
    using Arch = AnyChip;

    static Offer assess(const Device& /*device*/, const ForwardProblem& /*problem*/) {
        return Offer::accept(last_resort);
    }

    static void launch(const Queue& queue, const ForwardProblem& problem, void* /*workspace*/) {
        const Partition partition = problem.partition(general_threads / state_threads(problem.states));
        launch_general<GeneralForwardKernel>(queue, problem, problem.sequences.count() * partition.slabs(), problem,
                                             partition);
        clear_idle_tokens(queue, problem);
    }
};

struct GeneralBackward {
    using Arch = AnyChip;

    static Offer assess(const Device& device, const BackwardProblem& problem) {
        return Offer::accept(last_resort,
                             BackwardPlan(device, problem, problem.partition(gradient_slab_channels)).layout.bytes());
    }

    static void launch(const Queue& queue, const BackwardProblem& problem, void* workspace) {
        const BackwardPlan plan(queue.device, problem, problem.partition(gradient_slab_channels));
        BackwardProblem with_checkpoints = problem;
        with_checkpoints.checkpoints = plan.checkpoints(queue, workspace);
        launch_general<GeneralBackwardKernel>(queue, problem, plan.blocks(), with_checkpoints, plan.partition(),
                                              plan.partials(workspace));
        plan.finish(queue, workspace);
    }
};

} // namespace

void add_general_instances(Table<ForwardProblem>& table) { table.add<GeneralForward>("general"); }

void add_general_instances(Table<BackwardProblem>& table) { table.add<GeneralBackward>("general"); }

} // namespace cw::ssm
