#include "ops/ssm/scan/backward_plan.hpp"

namespace cw::ssm {
namespace {

const Table<ForwardProblem>& forward_table() {
    static const Table<ForwardProblem> table = [] {
        Table<ForwardProblem> filled;
        fill_forward_table(filled);
        return filled;
    }();
    return table;
}

ForwardProblem states_alone(const Scan& scan, void* checkpoints) {
    ForwardProblem problem{scan, {}, {}, {}, checkpoints, nullptr};
    problem.z = {};
    problem.sums = {};
    return problem;
}

} // namespace

BackwardPlan::BackwardPlan(const Device& device, const BackwardProblem& problem, const Partition& partition)
    : problem_(problem), partition_(partition),
      by_token_(layout.add(sizeof(float) * problem.batch * partition_.slabs() * problem.length() *
                           Partials::token_floats(problem))),
      by_channel_(layout.add(sizeof(float) * problem.sequences.count() * partition.chunks * problem.channels *
                             Partials::channel_floats(problem))) {
    const int64_t saved_states = problem.checkpoint_offset(problem.batch, 0, 0);
    if (problem.has_checkpoints || saved_states == 0) return;
    const auto [instance, offer] = forward_table().best(device, states_alone(problem, nullptr), nullptr, SIZE_MAX);
    recomputation_ = instance;
    checkpoints_ = layout.add(sizeof(float) * problem.parts * saved_states);
    forward_workspace_ = layout.add(offer.workspace_bytes);
}

Partials BackwardPlan::partials(void* workspace) const {
    return {workspace_part<float>(workspace, by_token_), workspace_part<float>(workspace, by_channel_)};
}

const void* BackwardPlan::checkpoints(const Queue& queue, void* workspace) const {
    if (recomputation_ == nullptr) return problem_.checkpoints;
    void* saved = workspace_part(workspace, checkpoints_);
    recomputation_->launch(queue, states_alone(problem_, saved), workspace_part(workspace, forward_workspace_));
    return saved;
}

void BackwardPlan::finish(const Queue& queue, void* workspace) const {
    sum_partials(queue, problem_, partition_, partials(workspace));
    clear_idle_tokens(queue, problem_);
}

} // namespace cw::ssm
