// What every backward instance does around its kernel: checkpoints before it, and the partial sums after.
#pragma once

#include "dispatch/workspace.hpp"
#include "ops/ssm/scan/partials.hpp"

namespace cw::ssm {

class BackwardPlan {
  public:
    BackwardPlan(const Device& device, const BackwardProblem& problem, const Partition& partition);

    // An instance may add parts of its own.
    WorkspaceLayout layout;

    [[nodiscard]] const Partition& partition() const { return partition_; }
    [[nodiscard]] int64_t blocks() const { return problem_.sequences.count() * partition_.chunks * partition_.slabs(); }
    [[nodiscard]] Partials partials(void* workspace) const;

    // The caller's, or else this launches a forward scan that leaves them in the workspace.
    const void* checkpoints(const Queue& queue, void* workspace) const;
    void finish(const Queue& queue, void* workspace) const;

  private:
    const BackwardProblem& problem_;
    Partition partition_;
    const Instance<ForwardProblem>* recomputation_ = nullptr;
    size_t by_token_;
    size_t by_channel_;
    size_t checkpoints_ = 0;
    size_t forward_workspace_ = 0;
};

} // namespace cw::ssm
