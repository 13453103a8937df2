// The forward pass for rows that fit in a team's registers: each element is read once.
#pragma once

#include "ops/norm/forward_fragment.hpp"

namespace cw::norm {

// A thread holds `Count` runs of each of `Rows` rows.
template <int WaveSize, class Form, int Threads, int ResidentBlocks, int Count, int Rows>
struct HeldForward : KernelDefaults {
    using Arch = Wave<WaveSize>;
    static constexpr int threads = Threads;
    static constexpr int resident_blocks = ResidentBlocks;
    using Reducer = TeamReducer<WaveSize, threads, Rows>;
    using SharedStorage = typename Reducer::Storage;

    struct Params {
        Forward problem;
        int team_shift;
        float inverse_width;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Forward& problem = params.problem;
        const Team<threads> team(params.team_shift);
        Reducer reducer(team, shared);
        const Quotient place = divide(block, problem.groups);
        const int64_t group = place.rest;
        const Spaced rows(place.whole * team.count * Rows + team.index, team.count, problem.rows);

        ForwardFragment<Form, Rows, Count> fragment(
            problem, rows, runs_of<Form>(team, group * problem.width, (group + 1) * problem.width));
        fragment.write_residual();

        // The variance comes from centred values: a difference of two moments would cancel.
        Vector<float, Rows> means{};
        if (problem.centred) {
            means = reducer.sum(fragment.sums());
            CW_UNROLL
            for (float& mean : means.values) mean *= params.inverse_width;
            fragment.subtract(means);
        }
        Vector<float, Rows> rstds = reducer.sum(fragment.sums_of_squares());
        CW_UNROLL
        for (float& rstd : rstds.values) rstd = fast_rsqrt(rstd * params.inverse_width + problem.epsilon);

        CW_UNROLL
        for (int row = 0; row < Rows; ++row) {
            if (team.lane == 0 && rows.has(row)) write_statistics(problem, rows[row], group, means[row], rstds[row]);
        }
        fragment.write_result(rstds);
    }
};

} // namespace cw::norm
