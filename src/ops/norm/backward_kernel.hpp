// The backward pass. A thread keeps its columns and walks down the rows, so its share of dweight and dbias stays in
// registers. Each block leaves one partial sum a column.
#pragma once

#include "ops/norm/backward_fragment.hpp"

namespace cw::norm {

struct BackwardParams {
    Backward problem;
    Slicing slicing; // a slice is what a team holds
    int64_t row_blocks;
    float inverse_width;
    float* partials;         // [row_blocks, 2, columns]
    const RowSums* row_sums; // [rows, groups, sums_in_a_group], if a team does not hold a whole group
    int64_t sums_in_a_group;
};

// `Ahead` rows are on their way while one is worked on.
template <class Chips, class Form, int Threads, int ResidentBlocks, int Count, int Ahead, bool HoldsGroup>
struct BackwardKernel : KernelDefaults {
    using Arch = Chips;
    static constexpr int threads = Threads;
    static constexpr int resident_blocks = ResidentBlocks;
    // Eight runs of two rows leave some chips a few registers short.
    static constexpr int ahead = Count >= 8 && compiling_with<feature::tightest_registers> ? 0 : Ahead;
    static constexpr bool prefetches = ahead == 0 && Form::typed && Form::gates && Arch::wave_size == 32;
    using Params = BackwardParams;
    using Fragment = BackwardFragment<Form, Count>;
    using Reducer = TeamReducer<Arch::wave_size, threads, 2>;

    struct SharedStorage {
        typename Reducer::Storage reducer;
        Vector<float, Form::length> runs[threads];
    };

    static CW_DEVICE RowSums saved_sums(const Params& params, const Team<threads>& team, int64_t row, int64_t group) {
        RowSums sums{};
        const int64_t first = (row * params.problem.groups + group) * params.sums_in_a_group;
        CW_NO_UNROLL
        for (int64_t index = team.lane; index < params.sums_in_a_group && row < params.problem.rows;
             index += team.lanes) {
            sums[0] += params.row_sums[first + index][0];
            sums[1] += params.row_sums[first + index][1];
        }
        return sums;
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Backward& problem = params.problem;
        const Team<threads> team(params.slicing.team_shift);
        Reducer reducer(team, shared.reducer);
        const Slice slice(problem, params.slicing, block);
        const Spaced runs = runs_of<Form>(team, slice.begin, slice.end);
        const int64_t row_step = params.row_blocks * team.count;
        int64_t row = slice.row_block * team.count + team.index;

        Fragment ring[ahead + 1];
        CW_UNROLL
        for (int slot = 0; slot < ahead; ++slot) ring[slot].fetch(problem, row + slot * row_step, slice.group, runs);
        const Weights<Form, Count> weights(problem, runs);
        ColumnGradients<Form, Count> columns{};

        // Unrolled round the ring: to move a fragment to another slot would be to wait for it.
        for (int64_t first = slice.row_block * team.count; first < problem.rows; first += (ahead + 1) * row_step) {
            CW_UNROLL
            for (int slot = 0; slot <= ahead; ++slot, row += row_step) {
                ring[(slot + ahead) % (ahead + 1)].fetch(problem, row + ahead * row_step, slice.group, runs);
                if constexpr (prefetches) Fragment::prefetch_row(problem, row + row_step, runs);
                RowSums sums{};
                ring[slot].add_to(sums, columns, problem, runs, weights);
                if constexpr (!HoldsGroup) sums = saved_sums(params, team, row, slice.group);
                sums = reducer.sum(sums);
                const RowSums averages = {sums[0] * params.inverse_width,
                                          problem.centred ? sums[1] * params.inverse_width : 0};
                if (row < problem.rows) ring[slot].finish(problem, row, runs, weights, averages);
            }
        }

        if (!problem.sums_columns()) return;
        CW_UNROLL
        for (int run = 0; run < Count; ++run) {
            const int64_t column = slice.begin + run * runs.step;
            float* const partial = params.partials + 2 * slice.row_block * problem.columns() + column;
            if (problem.dweight.present()) {
                team.sum_over_teams(columns.weight[run], shared.runs, partial, slice.end - column);
            }
            if (problem.dbias.present()) {
                team.sum_over_teams(columns.bias[run], shared.runs, partial + problem.columns(), slice.end - column);
            }
        }
    }
};

} // namespace cw::norm
