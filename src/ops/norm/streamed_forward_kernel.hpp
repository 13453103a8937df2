// The forward pass for rows of any length: one walk to measure a row, and one to write it.
// A few long rows are cut into slices, and the two walks are then two launches.
#pragma once

#include "ops/norm/forward_fragment.hpp"

namespace cw::norm {

// Of some of a row's elements. They merge by Chan's formula, which does not cancel. RMSNorm's means are all 0.
struct RunningMoments {
    float count;
    float mean;
    float squares; // of the distances from the mean

    CW_DEVICE void merge(const RunningMoments& other) {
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
        RowMoments* of_slices; // [rows, groups, slices], between the two launches
        Walks walks;
    };

    static CW_DEVICE RunningMoments moments_of(const Forward& problem, Fragment& fragment) {
        RunningMoments moments{static_cast<float>(fragment.elements_in_a_row()), 0, 0};
        if (problem.centred) {
            moments.mean = fragment.sums()[0] / larger(moments.count, 1.0F);
            fragment.subtract({moments.mean});
        }
        moments.squares = fragment.sums_of_squares()[0];
        return moments;
    }

    static CW_DEVICE RowMoments measure(const Forward& problem, const Team<threads>& team, Reducer& reducer,
                                        const Spaced& row, const Slice& slice) {
        const auto walk = [&](const auto& visit) CW_INLINE_LAMBDA {
            for (int64_t column = slice.begin; column < slice.end; column += team.lanes * Count * Form::length) {
                Fragment fragment(problem, row, runs_of<Form>(team, column, slice.end));
                visit(fragment);
            }
        };
        const auto count = static_cast<float>(slice.end - slice.begin);
        RunningMoments ours{};
        walk([&](Fragment& fragment) CW_INLINE_LAMBDA { ours.merge(moments_of(problem, fragment)); });
        const float mean = reducer.sum({ours.count * ours.mean})[0] / count;
        const float distance = ours.mean - mean;
        const float variance = reducer.sum({ours.squares + ours.count * distance * distance})[0] / count;

        const auto average = [&](const auto& term) CW_INLINE_LAMBDA {
            float sum = 0;
            walk([&](const Fragment& fragment) CW_INLINE_LAMBDA { sum += fragment.sum_of(0, term); });
            return reducer.sum({sum})[0] / count;
        };
        return checked_moments(reducer, mean, variance, problem.centred, problem.epsilon, average);
    }

    // The whole row takes the smallest of its slices' scales, and the first one's pivot. A row outside has no slices.
    static CW_DEVICE RowMoments join(const Params& params, const Team<threads>& team, Reducer& reducer,
                                     const RowMoments* parts, int64_t slices) {
        float scale = 0x1p126F;
        for (int64_t index = team.lane; index < slices; index += team.lanes) scale = fminf(scale, parts[index].scale);
        scale = reducer.reduce({scale}, [](float first, float second) { return fminf(first, second); })[0];
        const auto rescaled = [&](const RowMoments& part) CW_INLINE_LAMBDA {
            const float ratio = scale * inverse_of_power_of_two(part.scale);
            return RowMoments{scale, part.pivot * ratio, part.offset * ratio, part.variance * ratio * ratio};
        };
        RowMoments whole{scale, slices != 0 ? rescaled(parts[0]).pivot : 0, 0, 0};

        // Of `term(distance, variance)`, from how far a slice's mean lies beyond the pivot.
        const auto average = [&](const auto& term) CW_INLINE_LAMBDA {
            const int64_t width = params.problem.width;
            const int64_t slice_width = params.slicing.slice_width;
            float sum = 0;
            for (int64_t index = team.lane; index < slices; index += team.lanes) {
                const RowMoments part = rescaled(parts[index]);
                const auto count = static_cast<float>(smaller(slice_width, width - index * slice_width));
                sum += count / static_cast<float>(width) * term(part.pivot - whole.pivot + part.offset, part.variance);
            }
            return reducer.sum({sum})[0];
        };
        whole.offset = average([](float distance, float /*variance*/) CW_INLINE_LAMBDA { return distance; });
        whole.variance = average([&](float distance, float variance) CW_INLINE_LAMBDA {
            return variance + (distance - whole.offset) * (distance - whole.offset);
        });
        return whole;
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Forward& problem = params.problem;
        const Team<threads> team(params.slicing.team_shift);
        Reducer reducer(team, shared);
        const Slice slice(problem, params.slicing, block);
        const Spaced row(slice.row_block * team.count + team.index, 1, problem.rows);
        const int64_t first_slice = (row[0] * problem.groups + slice.group) * params.slicing.slices;

        const RowMoments moments =
            params.walks == Walks::write
                ? join(params, team, reducer, params.of_slices + first_slice, row.has(0) ? params.slicing.slices : 0)
                : measure(problem, team, reducer, row, slice);
        const bool leads = team.lane == 0 && row.has(0);
        if (params.walks == Walks::measure) {
            if (leads) params.of_slices[first_slice + slice.index] = moments;
            return;
        }

        const InverseDeviation inverse = moments.inverse_deviation(problem.epsilon);
        if (leads && slice.index == 0) write_statistics(problem, row[0], slice.group, moments.mean(), inverse.plain);
        // Backwards, as the end of the row is the likeliest to be in the cache still.
        const int step = team.lanes * Count * Form::length;
        for (int64_t column = slice.begin + (slice.end - slice.begin - 1) / step * step; column >= slice.begin;
             column -= step) {
            Fragment fragment(problem, row, runs_of<Form>(team, column, slice.end));
            fragment.write_residual();
            fragment.centre(0, moments);
            fragment.write_result({inverse.scaled});
        }
    }
};

} // namespace cw::norm
