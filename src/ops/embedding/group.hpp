// How lanes share a row. A group of lanes serves one row or bag, so a wave serves several if they are narrow.
// A lane holds two runs of 8 columns, and neighbouring lanes hold neighbouring runs.
#pragma once

#include <cmath>

#include "tile/arithmetic.hpp"
#include "tile/wave.hpp"

namespace cw::embedding {

constexpr int run_columns = 8;
constexpr int lane_runs = 2;

using RunValues = Vector<float, run_columns>;

struct LaneValues {
    RunValues runs[lane_runs];
};

// Which runs of the row a lane holds. They may lie past its end.
struct LaneRuns {
    int first;
    int step;

    [[nodiscard]] CW_DEVICE int operator[](int run) const { return first + run * step; }
    [[nodiscard]] CW_DEVICE int column(int run) const { return (*this)[run] * run_columns; }
};

struct Group {
    int log_lanes;

    // The fewest lanes that cover the row, up to a wave; a wider row takes several passes.
    static CW_HOST_DEVICE Group for_dimension(int64_t dimension, int wave_size) {
        int log_lanes = 0;
        CW_NO_UNROLL
        while (1 << log_lanes < wave_size && lane_runs * run_columns << log_lanes < dimension) ++log_lanes;
        return {log_lanes};
    }

    [[nodiscard]] CW_HOST_DEVICE int lanes() const { return 1 << log_lanes; }
    [[nodiscard]] CW_HOST_DEVICE int count_in(int threads) const { return threads >> log_lanes; }
    [[nodiscard]] CW_HOST_DEVICE int passes(int dimension) const {
        return static_cast<int>(static_cast<unsigned>(dimension - 1) / (lane_runs * run_columns) >> log_lanes) + 1;
    }

    [[nodiscard]] CW_DEVICE int index() const { return thread_index() >> log_lanes; }
    [[nodiscard]] CW_DEVICE int member() const { return thread_index() & (lanes() - 1); }
    template <int WaveSize>
    [[nodiscard]] CW_DEVICE int first_lane() const {
        return lane_index<WaveSize>() & -lanes();
    }
    [[nodiscard]] CW_DEVICE LaneRuns runs(int pass) const { return {pass * lane_runs * lanes() + member(), lanes()}; }
};

// The least and the greatest value of a row, NaN apart.
struct Extremes {
    float least = INFINITY;
    float greatest = -INFINITY;

    CW_DEVICE void include(const LaneValues& values, LaneRuns runs, int dimension) {
        CW_UNROLL
        for (int run = 0; run < lane_runs; ++run) {
            CW_UNROLL
            for (int column = 0; column < run_columns; ++column) {
                if (column >= dimension - runs.column(run)) continue;
                least = fminf(least, values.runs[run][column]);
                greatest = fmaxf(greatest, values.runs[run][column]);
            }
        }
    }

    // The whole wave calls this.
    template <int WaveSize>
    CW_DEVICE void share_within(Group group) {
        CW_NO_UNROLL
        for (int distance = 1; distance < group.lanes(); distance *= 2) {
            const Extremes other = shuffle(*this, opaque(lane_index<WaveSize>()) ^ distance);
            least = fminf(least, other.least);
            greatest = fmaxf(greatest, other.greatest);
        }
    }
};

// The first group gets the sum of all the block's groups, added in their order. The whole block calls this.
template <int Columns, int Threads>
CW_DEVICE void add_up_groups(LaneValues& values, Group group, Vector<float, Columns> (&scratch)[Threads]) {
    const int thread = opaque(thread_index()); // or its addresses would hold registers through the caller's loops
    CW_UNROLL
    for (int first = 0; first < lane_runs * run_columns; first += Columns) {
        float* const sums = &values.runs[first / run_columns][first % run_columns];
        Vector<float, Columns> terms;
        CW_UNROLL
        for (int column = 0; column < Columns; ++column) terms[column] = sums[column];
        scratch[thread] = terms;
        shared_sync();
        if (thread < group.lanes()) {
            for (int other = thread + group.lanes(); other < Threads; other += group.lanes()) {
                terms = scratch[other];
                CW_UNROLL
                for (int column = 0; column < Columns; ++column) sums[column] += terms[column];
            }
        }
        shared_sync();
    }
}

} // namespace cw::embedding
