// The forward pass for rows that fit in a team's registers: each element is read once.
#pragma once

#include "ops/norm/forward_fragment.hpp"

namespace cw::norm {

// A thread holds `Count` runs of each of `Rows` rows.
template <int WaveSize, class Form, int Threads, int ResidentBlocks, int Count, int Rows>
struct HeldForward : KernelDefaults {
    using Arch = Wave<WaveSize>;
    static constexpr int threads = Threads;
    static constexpr int resident_blocks = one_fewer_with < feature::tightest_registers, ResidentBlocks,
                         ResidentBlocks == 7 > ;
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
            for (float& mean : means.values) {
                mean *= params.inverse_width;
                mean = fabsf(mean) < 0x1p100F ? mean : 0; // or subtracting could overflow; the squares then tell
            }
            fragment.subtract(means);
        }
        const auto save = [&](int row, float mean, float rstd) CW_INLINE_LAMBDA {
            if (team.lane == 0 && rows.has(row)) write_statistics(problem, rows[row], group, mean, rstd);
        };
        Vector<float, Rows> factors = reducer.sum(fragment.sums_of_squares());
        uint32_t doubtful = 0; // a bit for each row
        CW_UNROLL
        for (int row = 0; row < Rows; ++row) {
            const float variance = factors[row] * params.inverse_width;
            factors[row] = fast_rsqrt(variance + problem.epsilon);
            doubtful |= plain_moments_hold(means[row], variance, problem.epsilon) ? 0 : 1U << row;
            save(row, means[row], factors[row]);
        }

        if (reducer.any_team(doubtful != 0)) [[unlikely]] {
            CW_UNROLL
            for (int row = 0; row < Rows; ++row) {
                // Of what is left after the first mean was subtracted.
                const RowMoments moments =
                    scaled_moments(problem.centred, problem.epsilon, [&](const auto& term) CW_INLINE_LAMBDA {
                        return reducer.sum(Vector<float, 1>{fragment.sum_of(row, term)})[0] * params.inverse_width;
                    });
                // A row's bits must not depend on its neighbours. A branch here would cost a second set of registers.
                const bool hold = (doubtful >> row & 1) == 0;
                fragment.centre(row, hold ? RowMoments::plain(0, 0) : moments);
                if (hold) continue;
                const InverseDeviation inverse = moments.inverse_deviation(problem.epsilon);
                factors[row] = inverse.scaled;
                save(row, means[row] + moments.mean(), inverse.plain);
            }
        }
        fragment.write_result(factors);
    }
};

} // namespace cw::norm
