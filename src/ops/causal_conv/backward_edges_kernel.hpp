// After the main kernel, which knows no states: the gradients that a state takes part in, at both ends of a sequence.
// dx there is computed afresh rather than added to, so that it is rounded once.
#pragma once

#include "ops/causal_conv/inputs.hpp"

namespace cw::causal_conv {

struct BackwardEdges : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 128;

    // A thread takes one channel of every `parts`th sequence.
    struct Params {
        Backward problem;
        int64_t parts;
        float* partials; // [parts, gradient_planes, channels]
    };

    // Writes the gradients of the inputs from `first` to `end`. Negative ones are the initial state's.
    static CW_DEVICE void walk(const Backward& problem, const Sequence& sequence, int64_t index, int64_t channel,
                               const Filter& filter, int64_t first, int64_t end, FilterGradient& gradient) {
        const int64_t history = problem.sequences.history;
        const Inputs inputs(problem, problem.sequences, sequence, channel);
        const FloatMatrix dy = problem.dy.from(sequence.row, sequence.tokens.first, channel);
        Window window = inputs.window_before(first);
        Window dinputs{};
        CW_NO_UNROLL
        for (int64_t token = first; token < end + most_taps - 1; ++token) {
            const bool inside = token >= 0 && token < sequence.tokens.length;
            const TapMask mask = inside ? first_taps(problem.width) : 0;
            window.push(inputs.at(token));
            const float dsum = filter.dsum(window, mask, problem.has_silu, ElementRuns::read(dy, token, 0, inside));
            filter.spread(dinputs, mask, dsum);
            if (first < 0 && token < problem.width - 1) add_token(gradient, window, mask, dsum);

            const int64_t done = token - (most_taps - 1);
            if (done < first) continue;
            const int64_t entry = done - (sequence.tokens.length - history);
            const float total =
                dinputs.at[most_taps - 1] + ElementRuns::read(problem.dlast_state.from(index, 0, channel), entry, 0,
                                                              problem.dlast_state.present() && entry >= 0);
            if (done >= 0) {
                ElementRuns::write(problem.dx.from(sequence.row, sequence.tokens.first, channel), done, 0, {total});
            } else if (problem.dinitial_state.present()) {
                ElementRuns::write(problem.dinitial_state.from(index, history, channel), done, 0, {total});
            }
        }
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Backward& problem = params.problem;
        const Sequences& all = problem.sequences;
        const Quotient place = divide(block * threads + thread_index(), problem.channels);
        const int64_t channel = place.rest;
        if (place.whole >= params.parts) return;
        const Filter filter = load_filters<1>(problem, channel)[0];

        FilterGradient gradient{};
        for (int64_t index = place.whole; index < all.count(); index += params.parts) {
            const Sequence sequence = all.at(index);
            const int64_t head = sequence.continues ? within_tile(sequence.tokens.length, problem.width - 1) : 0;
            if (sequence.continues) {
                walk(problem, sequence, index, channel, filter, -all.history, head, gradient);
            } else if (problem.dinitial_state.present()) {
                CW_NO_UNROLL
                for (int64_t entry = 0; entry < all.history; ++entry) {
                    ElementRuns::write(problem.dinitial_state.from(index, 0, channel), entry, 0, {0});
                }
            }
            if (problem.dlast_state.present() && sequence.slot.live) {
                const int64_t tail = larger(head, sequence.tokens.length - all.history);
                walk(problem, sequence, index, channel, filter, tail, sequence.tokens.length, gradient);
            }
        }

        if (!problem.sums_tokens()) return;
        CW_UNROLL
        for (int plane = 0; plane < gradient_planes; ++plane) {
            params.partials[(place.whole * gradient_planes + plane) * problem.channels + channel] = gradient[plane];
        }
    }
};

} // namespace cw::causal_conv
