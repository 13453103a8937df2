// Rows that add a launch before or after another row's.
#pragma once

#include "dispatch/rates.hpp"
#include "dispatch/workspace.hpp"
#include "ops/attention/plan.hpp"

namespace cw::attention {

// Finds the extents of a mask first.
template <class Row, class Problem>
struct Skipping : Row {
    static Offer assess(const Device& device, const Problem& problem) {
        const Offer offer = Row::assess(device, problem);
        const size_t bytes = mask_extent_bytes(problem.in);
        if (offer.refusal != nullptr) return offer;
        if (bytes == 0) {
            // The backward pass has a workspace anyway, and so needs no rows of its own for this.
            return std::is_same_v<Problem, Backward> ? offer : Offer::refuse("it needs a bias that all heads share");
        }
        const double usual_share = problem.in.bias_in_tiles ? 0.85 : 0.5; // of the time, for a mask as models make them
        return Offer::accept(launch_cost + usual_share * offer.cost, bytes + offer.workspace_bytes);
    }

    static void launch(const Queue& queue, const Problem& given, void* workspace) {
        Problem problem = given;
        problem.in.mask = find_mask_extents(queue, problem.in, workspace);
        Row::launch(queue, problem, workspace_part(workspace, mask_extent_bytes(problem.in)));
    }
};

// Where the keys' heads are too few to fill the chip, each part of a group's heads gets blocks of its own. They leave
// dK and dV in f32, and a last launch adds those in a fixed order.
template <class Row>
struct SplittingGroups : Row {
    static Offer assess(const Device& device, const Backward& problem) {
        const Offer whole = Row::assess(device, problem);
        if (whole.refusal != nullptr) return whole;
        if (problem.in.group < 2 || problem.in.batches == 0 || problem.in.keys.longest == 0)
            return Offer::refuse("no heads share their keys");
        const GroupParts parts = plan_group_parts(device, Row::profile, problem, nullptr);
        return Offer::accept(whole.cost + parts.added_cost, parts.workspace_bytes + whole.workspace_bytes);
    }

    static void launch(const Queue& queue, const Backward& problem, void* workspace) {
        const GroupParts parts = plan_group_parts(queue.device, Row::profile, problem, workspace);
        Row::launch(queue, parts.problem, workspace_part(workspace, parts.workspace_bytes));
        sum_group_parts(queue, problem, parts.problem);
    }
};

template <class Row>
void add_rows(Table<Forward>& table, const std::string& name) {
    table.add<Row>(name);
    if constexpr (Row::profile.options != 0) table.add<Skipping<Row, Forward>>(name + "_skipping");
}

template <class Row>
void add_rows(Table<Backward>& table, const std::string& name) {
    table.add<Skipping<Row, Backward>>(name);
    table.add<SplittingGroups<Skipping<Row, Backward>>>(name + "_split");
}

} // namespace cw::attention
