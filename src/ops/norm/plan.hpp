// What the forward and backward tables share: refusals, costs and the cutting of rows.
#pragma once

#include <span>

#include "dispatch/rates.hpp"
#include "ops/norm/fragment.hpp"

namespace cw::norm {

template <class Runs>
const char* refusal_of_matrices(std::span<const FloatMatrix> matrices) {
    for (const FloatMatrix& matrix : matrices) {
        if (Runs::dtype != CW_NONE && matrix.present() && matrix.dtype != Runs::dtype) return "it is for other types";
        if (Runs::dtype != CW_NONE && matrix.present() && matrix.column_stride != 1 && Runs::length == 1)
            return "it needs contiguous rows";
        if (!matrix.has_runs_of(Runs::length)) return "it needs contiguous rows that are aligned to its vectors";
    }
    return nullptr;
}

// Why kernels of this form cannot take the problem, or null.
template <class Form, class Problem>
const char* refusal_of(const Problem& problem) {
    if (!Form::fuses && problem.is_fused()) return "it takes no residual, row scale or gate";
    if (!Form::gates && problem.gate != Gate::none) return "it takes no gate";
    if (problem.width % Form::length != 0) return "a group is not a whole number of its vectors";
    if (!problem.weight.has_runs_of(Form::length) || !problem.bias.has_runs_of(Form::length)) {
        return "it needs a weight and a bias that are contiguous and aligned to its vectors";
    }
    const char* refusal = refusal_of_matrices<typename Form::Main>(problem.main_matrices());
    return refusal != nullptr ? refusal : refusal_of_matrices<typename Form::Side>(problem.side_matrices());
}

inline int bytes_of_an_element(std::span<const FloatMatrix> matrices) {
    int bytes = 0;
    for (const FloatMatrix& matrix : matrices) bytes += matrix.present() ? float_bytes(matrix.dtype) : 0;
    return bytes;
}

template <class Problem>
double bytes_of_a_group(const Problem& problem) {
    const int bytes = bytes_of_an_element(problem.main_matrices()) + bytes_of_an_element(problem.side_matrices());
    return bytes * static_cast<double>(problem.width);
}

// Of moving every matrix once.
template <class Problem>
double memory_cost(const Device& device, const Problem& problem) {
    return bytes_of_a_group(problem) * static_cast<double>(problem.rows * problem.groups) /
           rates_of(device).memory_bytes;
}

// Of the instances that hold a whole row, the most specialised is the best, and then the one with the least room to
// spare.
template <class Form, class Problem>
double held_cost(const Device& device, const Problem& problem, int capacity) {
    const double rank = (Form::fuses ? 0.1 : 0) + (Form::typed ? 0 : 0.2) +
                        (Form::length > 1 ? 0
                         : Form::typed    ? 0.6
                                          : 2) +
                        0.004 * std::bit_width(static_cast<unsigned>(capacity));
    return launch_cost + memory_cost(device, problem) * (1 + rank);
}

// Of reading the inputs twice, and of moving single elements.
template <class Form>
constexpr double streamed_slowdown = Form::length == 1 ? 8 : (Form::typed ? 1.5 : 2.5);

inline int64_t row_blocks(const Norm& problem, int threads, int team_shift) {
    return divide_up(problem.rows, threads >> team_shift);
}

// For a kernel whose threads take `columns_of_thread` at a step: at most `most_slices`, each of whole steps.
inline Slicing slicing_of(const Norm& problem, int threads, int columns_of_thread, int64_t most_slices) {
    const int shift = team_shift_for(divide_up(problem.width, columns_of_thread), threads);
    const int64_t width = round_up(divide_up(problem.width, most_slices), columns_of_thread << shift);
    return {shift, divide_up(problem.width, width), width};
}

// The slices that give every compute unit a few blocks.
inline int64_t slices_to_fill(const Device& device, const Norm& problem) {
    return divide_up(int64_t{4} * device.compute_units, larger<int64_t>(1, problem.rows * problem.groups));
}

} // namespace cw::norm
