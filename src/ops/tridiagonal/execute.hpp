// The launches of one solve.
#pragma once

#include "dispatch/workspace.hpp"
#include "ops/tridiagonal/inspection_kernel.hpp"
#include "ops/tridiagonal/partition_kernel.hpp"

namespace cw::tridiagonal {

template <class T>
void inspect(const Queue& queue, const Problem& problem, const Plan& plan, void* workspace) {
    const Inspection& inspection = plan.inspection;
    const auto run = [&](int64_t jobs_per_system, bool makes_parts) {
        const int64_t jobs = problem.systems * jobs_per_system;
        const auto jobs_per_block = static_cast<int>(std::clamp<int64_t>(
            divide_up(jobs, inspection.blocks), Inspection::threads >> inspection.lane_bits, Inspection::threads));
        launch<Inspect<T>>(queue, {divide_up(jobs, jobs_per_block)},
                           {problem, workspace_part<RealOf<T>>(workspace, plan.least_pivots),
                            workspace_part<Transfer<T>>(workspace, plan.transfers), inspection.parts, jobs_per_system,
                            jobs_per_block, inspection.lane_bits, makes_parts});
    };
    if (inspection.parts != 0) run(inspection.parts, true);
    run(inspection.shares, false);
}

// Up through the levels and down again. `Reduce` and `Solve` work on the rows, and `Upper` on segments.
template <class Reduce, class Solve, class Upper>
void execute(const Queue& queue, const Problem& problem, void* workspace) {
    using T = typename Solve::T;
    const Plan plan = make_plan(queue.device, problem, Solve::shape, Upper::threads);
    auto* const least_pivots = workspace_part<RealOf<T>>(workspace, plan.least_pivots);
    const auto chain = [&](int index) {
        const Level& level = plan.levels[index];
        return Chain<T>{workspace_part<Segment<T>>(workspace, level.segments),
                        workspace_part<Joints<T>>(workspace, level.values), level.division.tiles, problem.columns};
    };
    const auto run_level = [&](int index, bool solves) {
        const Division& division = plan.levels[index].division;
        const Grid grid{division.blocks()};
        if (index > 0)
            return launch<Upper>(queue, grid, {chain(index - 1), division, chain(index), least_pivots, solves});
        const typename Solve::Params params{
            {problem.matrix, problem.b, problem.x}, division, chain(0), least_pivots, solves};
        solves ? launch<Solve>(queue, grid, params) : launch<Reduce>(queue, grid, params);
    };

    for (int index = 0; index < plan.level_count - 1; ++index) run_level(index, false);
    for (int index = plan.level_count - 1; index >= 0; --index) run_level(index, true);
    inspect<T>(queue, problem, plan, workspace);
}

} // namespace cw::tridiagonal
