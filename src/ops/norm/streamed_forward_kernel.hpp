// The forward pass for rows of any length: one walk to measure a row, and one to write it.
// A few long rows are cut into slices, and the two walks are then two launches.
#pragma once

#include "ops/norm/forward_fragment.hpp"

namespace cw::norm {

// Of some of a row's elements. They merge by Chan's formula, which does not cancel. RMSNorm's means are all 0.
struct Moments {
    float count;
    float mean;
    float squares; // of the distances from the mean

    CW_DEVICE void merge(const Moments& other) {
        if (other.count == 0) return;
        const float distance = other.mean - mean;
        const float share = other.count / (count + other.count);
        squares += other.squares + distance * share * count * distance;
        mean += distance * share;
        count += other.count;
    }
};

enum class Walks : uint8_t { both, measure, write };

template <int WaveSize, class Form, int Threads, int Count>
struct StreamedForward : KernelDefaults {
    using Arch = Wave<WaveSize>;
    static constexpr int threads = Threads;
    using Fragment = ForwardFragment<Form, 1, Count>;
    using Reducer = TeamReducer<WaveSize, threads>;
    using SharedStorage = typename Reducer::Storage;

    struct Params {
        Forward problem;
        Slicing slicing;
        Moments* of_slices; // [rows, groups, slices], between the two launches
        Walks walks;
    };

    static CW_DEVICE Moments measure(const Forward& problem, Fragment& fragment) {
        Moments moments{static_cast<float>(fragment.elements_in_a_row()), 0, 0};
        if (problem.centred) {
            moments.mean = fragment.sums()[0] / larger(moments.count, 1.0F);
            fragment.subtract({moments.mean});
        }
        moments.squares = fragment.sums_of_squares()[0];
        return moments;
    }

    static CW_DEVICE Moments merge_lanes(Reducer& reducer, const Moments& ours, int64_t elements) {
        const auto count = static_cast<float>(elements);
        const float mean = reducer.sum({ours.count * ours.mean})[0] / count;
        const float distance = ours.mean - mean;
        return {count, mean, reducer.sum({ours.squares + ours.count * distance * distance})[0]};
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Forward& problem = params.problem;
        const Team<threads> team(params.slicing.team_shift);
        Reducer reducer(team, shared);
        const Slice slice(problem, params.slicing, block);
        const Spaced row(slice.row_block * team.count + team.index, 1, problem.rows);
        const int64_t first_slice = (row[0] * problem.groups + slice.group) * params.slicing.slices;
        const int step = team.lanes * Count * Form::length;

        Moments moments{};
        if (params.walks == Walks::write) {
            for (int64_t index = team.lane; index < params.slicing.slices && row.has(0); index += team.lanes) {
                moments.merge(params.of_slices[first_slice + index]);
            }
        } else {
            for (int64_t column = slice.begin; column < slice.end; column += step) {
                Fragment fragment(problem, row, runs_of<Form>(team, column, slice.end));
                moments.merge(measure(problem, fragment));
            }
        }
        moments = merge_lanes(reducer, moments, params.walks == Walks::write ? problem.width : slice.end - slice.begin);
        const bool leads = team.lane == 0 && row.has(0);
        if (params.walks == Walks::measure) {
            if (leads) params.of_slices[first_slice + slice.index] = moments;
            return;
        }

        const float rstd = fast_rsqrt(moments.squares / moments.count + problem.epsilon);
        if (leads && slice.index == 0) write_statistics(problem, row[0], slice.group, moments.mean, rstd);
        // Backwards, as the end of the row is the likeliest to be in the cache still.
        for (int64_t column = slice.begin + (slice.end - slice.begin - 1) / step * step; column >= slice.begin;
             column -= step) {
            Fragment fragment(problem, row, runs_of<Form>(team, column, slice.end));
            fragment.write_residual();
            fragment.subtract({moments.mean});
            fragment.write_result({rstd});
        }
    }
};

} // namespace cw::norm
