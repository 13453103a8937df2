// What the forward and backward tables share: which layout suits a problem, and how it is cut.
#pragma once

#include "dispatch/rates.hpp"
#include "ops/causal_conv/channel_strips.hpp"
#include "ops/causal_conv/time_runs.hpp"

namespace cw::causal_conv {

// `slowdown` is against a copy.
template <class Problem>
double cost_of(const Device& device, const Problem& problem, double slowdown) {
    const auto bytes = static_cast<double>(problem.signals().size() * float_bytes(problem.x.first.dtype));
    return launch_cost + slowdown * bytes * static_cast<double>(problem.elements()) / rates_of(device).memory_bytes;
}

constexpr const char* too_wide = "it takes widths of up to 4";

template <class T, class Problem>
Offer time_offer(const Device& device, const Problem& problem) {
    if (problem.is_wide()) return Offer::refuse(too_wide);
    if (problem.x.first.dtype != TypedRuns<T>::dtype) return Offer::refuse("it is for another type");
    for (const Signal& signal : problem.signals()) {
        if (problem.length > 1 && signal.first.row_stride != 1) return Offer::refuse("it needs time to be contiguous");
    }
    const auto length = static_cast<double>(larger<int64_t>(problem.length, 1));
    return Offer::accept(cost_of(device, problem, 1 + 2 * tokens_in_a_run<T> / length));
}

template <class Runs, class Problem>
Offer channel_offer(const Device& device, const Problem& problem) {
    if (Runs::length == 1) return Offer::accept(cost_of(device, problem, 8));
    if (problem.is_wide()) return Offer::refuse(too_wide);
    if (problem.x.first.dtype != Runs::dtype) return Offer::refuse("it is for another type");
    for (const Signal& signal : problem.signals()) {
        if (!signal.first.has_runs_of(Runs::length) || signal.batch_stride % Runs::length != 0 ||
            problem.channels % Runs::length != 0) {
            return Offer::refuse("it needs contiguous channels in whole, aligned vectors");
        }
    }
    return Offer::accept(cost_of(device, problem, 1));
}

// The most that a row spans, when runs are aligned in `output`.
template <class T>
int64_t runs_in_a_row(const Convolution& problem, const Signal& output) {
    constexpr int length = tokens_in_a_run<T>;
    const bool aligned = is_aligned(output.first.data, chunk_bytes) && output.batch_stride % length == 0 &&
                         output.first.column_stride % length == 0;
    return divide_up(problem.length + (aligned ? 0 : length - 1), length);
}

// Threads that keep the whole device busy.
inline int64_t threads_to_fill(const Device& device) { return int64_t{1024} * device.compute_units; }

// Pieces are as long as leaves enough of them, up to `most_steps`, and may share one run with the next. Their number
// sizes a workspace, so it must not depend on where the output lies, which a query need not say: rows are cut as if
// each had the extra run of an unaligned one, and only the steps are trimmed.
template <class T>
Pieces pieces_of(const Device& device, const Convolution& problem, const Signal& output, int most_steps, bool overlap) {
    constexpr int length = tokens_in_a_run<T>;
    const int64_t most_runs = divide_up(problem.length + length - 1, length);
    const int steps =
        larger(2, within_tile(problem.batch * problem.channels * most_runs / threads_to_fill(device), most_steps));
    // Small teams spread a row's set-up over more runs, but one of under 8 lanes would read less than a cache line.
    const int shift =
        team_shift_for(larger(divide_up(most_runs, steps), smaller<int64_t>(most_runs / 2, 8)), device.wave_size());
    const int64_t count = most_runs <= steps << shift ? 1 : divide_up(most_runs, (steps << shift) - (overlap ? 1 : 0));

    const int shared_runs = overlap && count > 1 ? 1 : 0;
    const int64_t runs = divide_up(runs_in_a_row<T>(problem, output), count) + shared_runs;
    const auto needed = static_cast<int>(divide_up(runs, 1 << shift));
    return {shift, needed, (needed << shift) - shared_runs, count};
}

// Strips are as long as leaves enough of them, up to `most_steps`. A thread walks `overlap` tokens past its own.
inline Strips strips_of(const Device& device, const Convolution& problem, int run_length, int most_steps, int overlap) {
    const int64_t runs = problem.channels / run_length;
    const int shift = team_shift_for(runs, device.wave_size());
    const int wanted = within_tile(problem.batch * problem.length * runs / threads_to_fill(device), most_steps);
    const int tokens = round_up(wanted + (wanted < most_steps ? 1 + overlap : 0), tokens_in_a_word) - overlap;
    return {shift, tokens, divide_up(problem.length, tokens), divide_up(runs, 1 << shift)};
}

inline int64_t parts_of(const Convolution& problem, const Strips& strips, int threads) {
    return divide_up(problem.batch * strips.in_a_row, threads >> strips.team_shift);
}

inline int64_t blocks_of(const Convolution& problem, const Pieces& pieces, int threads) {
    return divide_up(problem.batch * problem.channels * pieces.count, threads >> pieces.team_shift);
}

} // namespace cw::causal_conv
