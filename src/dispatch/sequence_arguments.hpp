// The arguments that tell a recurrence where its sequences and their states lie.
#pragma once

#include "dispatch/arguments.hpp"
#include "tile/sequences/saves.hpp"

namespace cw {

struct SequenceArguments {
    Argument lengths, starts, slots, continuing;

    // The first axis of `signal` is the batch.
    template <class Args>
    SequenceArguments(const Args& args, const Checks& checks, const Argument& signal)
        : lengths(checks.optional_input("lengths", args.lengths).types(index_types).sizes({signal.size(0)})),
          starts(checks.optional_input("sequence_starts", args.sequence_starts).types(index_types).rank(1)),
          slots(checks.optional_input("state_slots", args.state_slots).types(index_types)),
          continuing(checks.optional_input("has_initial_state", args.has_initial_state).types(flag_types)),
          count_(starts.present() ? starts.size(0) - 1 : signal.size(0)) {
        if (count_ < 0) fail(CW_INVALID_ARGUMENT, "sequence_starts is empty: it holds sequences + 1 offsets");
        check_not_both(lengths, {starts}, "choose one");
        if (starts.present()) signal.axis_size(0, 1, "as sequence_starts packs all the sequences into one row");
        slots.sizes({count_});
        continuing.sizes({count_});
    }

    [[nodiscard]] int64_t count() const { return count_; }

    // `pool` holds the states that the slots name, if there are any.
    [[nodiscard]] Sequences describe(int64_t row_length, const Argument& pool, int64_t padding, bool is_written) const {
        return {{indices_of(starts), indices_of(lengths), row_length, row_length},
                {indices_of(slots), count_, pool.present() ? pool.size(0) : INT64_MAX, padding, is_written},
                indices_of(continuing)};
    }

  private:
    int64_t count_;
};

// The family checks the type of `states`, and its sizes after the first.
struct SaveArguments {
    Argument slots, tokens, states;

    template <class Args>
    SaveArguments(const Args& args, const Checks& checks, int64_t sequences, const Argument& initial_state,
                  const Argument& last_state)
        : slots(checks.optional_input("saved_slots", args.saved_slots).types(index_types).rank(2)),
          tokens(checks.optional_input("saved_tokens", args.saved_tokens).types(index_types)),
          states(checks.optional_output("saved_states", args.saved_states)), padding_(args.padding_slot),
          holds_initial_(is_same_pool(args.saved_states, args.initial_state)),
          holds_last_(is_same_pool(args.saved_states, args.last_state)) {
        check_needs(slots, states);
        check_needs(states, slots);
        check_needs(tokens, slots);
        tokens.sizes_of(slots.axis_size(0, sequences, "the number of sequences"));
        check_limit("saves (saved_slots.sizes[1])", slots.size(1), INT32_MAX);
        states.apart_from_or_exactly(initial_state).apart_from_or_exactly(last_state);
    }

    [[nodiscard]] Saves describe() const {
        if (!slots.present()) return {};
        const auto by_sequence = [](const Argument& argument) {
            Indices indices = indices_of(argument);
            indices.batch_stride = argument.stride(0);
            return indices;
        };
        return {by_sequence(slots), by_sequence(tokens), static_cast<int>(slots.size(1)), states.size(0), padding_,
                holds_initial_,     holds_last_};
    }

  private:
    static bool is_same_pool(const cw_tensor& first, const cw_tensor& second) {
        return second.dtype != CW_NONE && first.data == second.data;
    }

    int64_t padding_;
    bool holds_initial_, holds_last_;
};

} // namespace cw
