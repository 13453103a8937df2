// After the main kernel, which knows no states: redoes the few outputs that see an initial state, and writes the final
// one and the saved ones. A thread takes one channel of one sequence, so it can update that state in place.
#pragma once

#include "ops/causal_conv/inputs.hpp"

namespace cw::causal_conv {

struct ForwardEdges : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 128;
    using Params = Forward;

    static CW_DEVICE void run(const Forward& problem, SharedStorage& /*shared*/, int64_t block) {
        const Sequences& all = problem.sequences;
        problem.saves.count_bad(all, problem.bad_count, block * threads + thread_index(),
                                round_up(all.count() * problem.channels, int64_t{threads}));
        const Quotient place = divide(block * threads + thread_index(), problem.channels);
        const int64_t channel = place.rest;
        if (place.whole >= all.count()) return;
        const Sequence sequence = all.at(place.whole);
        if (!sequence.slot.live) return;
        const Inputs inputs(problem, all, sequence, channel);

        if (sequence.continues && !problem.is_wide()) { // the wide kernel reads the state itself
            const FloatMatrix y = problem.y.from(sequence.row, sequence.tokens.first, channel);
            const Filter filter = load_filters<1>(problem, channel)[0];
            Window window = inputs.window_before(0);
            CW_NO_UNROLL
            for (int token = 0; token < within_tile(sequence.tokens.length, problem.width - 1); ++token) {
                window.push(inputs.at(token));
                ElementRuns::write(y, token, 0, {filter.output(window, first_taps(problem.width), problem.has_silu)});
            }
        }

        // Upwards, so that an entry of the initial state is read before it is overwritten.
        const auto write_state = [&](const Signal& pool, int64_t slot, int64_t tokens) CW_INLINE_LAMBDA {
            const FloatMatrix state = pool.from(slot, 0, channel);
            CW_NO_UNROLL
            for (int64_t entry = 0; entry < all.history; ++entry)
                ElementRuns::write(state, entry, 0, {inputs.at(tokens - all.history + entry)});
        };
        // A save that replaces the initial state waits until the others have read that.
        int64_t replacing = 0;
        const bool shares_pool = problem.saved_states.first.data == all.initial_state.first.data;
        CW_NO_UNROLL
        for (Save save = problem.saves.after(place.whole, 0); save.token <= sequence.tokens.length;
             save = problem.saves.after(place.whole, save.token, save.column)) {
            if (shares_pool && save.slot == sequence.slot.index) {
                replacing = save.token;
            } else {
                write_state(problem.saved_states, save.slot, save.token);
            }
        }
        if (problem.last_state.present()) write_state(problem.last_state, sequence.slot.index, sequence.tokens.length);
        if (replacing > 0) write_state(problem.saved_states, sequence.slot.index, replacing);
    }
};

} // namespace cw::causal_conv
