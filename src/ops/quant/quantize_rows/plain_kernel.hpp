// Quantises rows that have no residual or norm. So little happens to a row that a block which took only one would spend
// most of its life with no load in flight. A team therefore walks down the rows, keeps its columns of `smooth` in
// registers, and asks for the next row before it works on this one.
#pragma once

#include "ops/quant/quantize_rows/row_piece.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::quant {

template <int WaveSize, class T, int Threads, int Resident, int Count>
struct QuantisePlainRows : KernelDefaults {
    using Arch = Wave<WaveSize>;
    using Runs = TypedRuns<T>;
    using Reducer = TeamReducer<WaveSize, Threads>;
    using Params = RowParams;
    using SharedStorage = typename Reducer::Storage;
    using Values = Vector<Vector<float, Runs::length>, Count>;
    static constexpr int threads = Threads;
    static constexpr int resident_blocks = sizeof(T) == 2 ? Resident : Resident * 3 / 4; // f32 needs more registers

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const RowQuantisation& problem = params.problem;
        const Team<Threads> team(params.team_shift);
        Reducer reducer(team, shared);
        const int first_column = team.lane * Runs::length;
        const int spacing = team.lanes * Runs::length;
        const int64_t row_step = params.blocks * team.count;

        typename Runs::Raw next[Count];
        const auto fetch = [&](int64_t row) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int run = 0; run < Count; ++run) {
                const int column = first_column + run * spacing;
                next[run] = Runs::fetch(problem.x, row, column, row < problem.rows && column < problem.width);
            }
        };
        fetch(block * team.count + team.index);
        const Values smooth = read_smooth(problem, first_column, spacing);

        CW_NO_UNROLL
        for (int64_t first_row = block * team.count; first_row < problem.rows; first_row += row_step) {
            const int64_t row = first_row + team.index;
            Values values;
            CW_UNROLL
            for (int run = 0; run < Count; ++run) {
                values[run] = Runs::floats(problem.x, next[run]);
                CW_UNROLL
                for (int index = 0; index < Runs::length; ++index) values[run][index] *= smooth[run][index];
            }
            fetch(row + row_step);

            RowPiece<Runs, Count> piece(problem, row, spacing);
            piece.take(first_column, values);
            piece.write_codes(settle_scale(problem, row, team, reducer, piece.largest()));
        }
    }

  private:
    static CW_DEVICE Values read_smooth(const RowQuantisation& problem, int first_column, int spacing) {
        using Any = AlignedRuns<Runs::length>;
        Values smooth;
        CW_UNROLL
        for (int run = 0; run < Count; ++run) {
            const int column = first_column + run * spacing;
            const bool wanted = problem.smooth.present() && column < problem.width;
            smooth[run] = Any::floats(problem.smooth, Any::fetch(problem.smooth, 0, column, wanted));
            CW_UNROLL
            for (float& factor : smooth[run].values) factor = wanted ? factor : 1;
        }
        return smooth;
    }
};

} // namespace cw::quant
