// Finishes a weight gradient: adds the partial sums that blocks left in the workspace, in a fixed order.
#pragma once

#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/rows/row_runs.hpp"
#include "tile/rows/row_team.hpp"

namespace cw {

// `Owner` is any type of the source file that launches it, which gives that file's copy a name of its own.
template <class Owner, int Planes>
struct ColumnSums : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;
    static constexpr int loads_in_flight = 16;

    struct Params {
        const float* partials; // [parts, Planes, columns]; the plane of an absent sum is not read
        int64_t parts;         // with none, the sums are zero
        int64_t columns;
        FloatMatrix sums[Planes]; // one row each, unless they are folded
        int row_length;           // of folded sums, or 0
        int team_shift;
    };

    struct SharedStorage {
        float of_thread[threads];
    };

    // A team takes neighbouring columns, and the block's teams share out the parts.
    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Team<threads> team(params.team_shift);
        const int plane = static_cast<int>(block % Planes);
        const int64_t column = block / Planes * team.lanes + team.lane;
        FloatMatrix output{};
        CW_UNROLL
        for (int index = 0; index < Planes; ++index) {
            if (index == plane) output = params.sums[index];
        }
        if (!output.present()) return;

        float sum = 0;
        CW_NO_UNROLL
        for (int64_t first = team.index; first < params.parts && column < params.columns;
             first += loads_in_flight * team.count) {
            const float* address = params.partials + (first * Planes + plane) * params.columns + column;
            const int left = within_tile(params.parts - first, INT32_MAX);
            float terms[loads_in_flight];
            CW_UNROLL
            for (int index = 0; index < loads_in_flight; ++index, address += team.count * Planes * params.columns) {
                terms[index] = index * team.count < left ? *address : 0;
            }
            CW_UNROLL
            for (const float term : terms) sum += term;
        }
        shared.of_thread[thread_index()] = sum;
        shared_sync();
        if (team.index != 0 || column >= params.columns) return;
        for (int other = 1; other < team.count; ++other) sum += shared.of_thread[other * team.lanes + team.lane];
        const int64_t row = params.row_length != 0 ? column / params.row_length : 0;
        ElementRuns::write(output, row, column - row * params.row_length, {sum});
    }

    static void enqueue(const Queue& queue, Params params) {
        // Enough teams for one round of loads each, as long as a team still reads a whole 32-byte sector.
        const int teams = 1 << team_shift_for(divide_up(params.parts, loads_in_flight), threads / 8);
        params.team_shift = team_shift_for(params.columns, threads / teams);
        launch<ColumnSums>(queue, {divide_up(params.columns, 1 << params.team_shift) * Planes}, params);
    }
};

} // namespace cw
