// The first launch of the backward pass for rows that no team can hold: the two sums of each slice of each row.
#pragma once

#include "ops/norm/backward_fragment.hpp"

namespace cw::norm {

template <int WaveSize, class Form, int Threads, int Count>
struct RowSumsKernel : KernelDefaults {
    using Arch = Wave<WaveSize>;
    static constexpr int threads = Threads;
    using Reducer = TeamReducer<WaveSize, threads, 2>;
    using SharedStorage = typename Reducer::Storage;

    struct Params {
        Backward problem;
        Slicing slicing;
        RowSums* sums; // [rows, groups, slices]
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Backward& problem = params.problem;
        const Team<threads> team(params.slicing.team_shift);
        const Slice slice(problem, params.slicing, block);
        const int64_t row = slice.row_block * team.count + team.index;

        RowSums sums{};
        for (int64_t column = slice.begin; column < slice.end; column += team.lanes * Count * Form::length) {
            const Spaced runs = runs_of<Form>(team, column, slice.end);
            BackwardFragment<Form, Count> fragment;
            fragment.fetch(problem, row, slice.group, runs);
            ColumnGradients<Form, Count> unused{};
            fragment.add_to(sums, unused, problem, runs, {problem, runs});
        }
        sums = Reducer(team, shared).sum(sums);
        if (team.lane == 0 && row < problem.rows) {
            params.sums[(row * problem.groups + slice.group) * params.slicing.slices + slice.index] = sums;
        }
    }
};

} // namespace cw::norm
