// Argument checks that SSD and the delta rule share.
#pragma once

#include "dispatch/sequence_arguments.hpp"
#include "dispatch/views.hpp"
#include "ops/recurrent/problem.hpp"

namespace cw::recurrent {

// [batch, length, heads], with or without an axis of channels.
View token_view(const Argument& tensor);
// [heads], with or without an axis of channels.
Matrix head_matrix(const Argument& tensor);

// The three signals, the sequences and the states, under each operation's own names.
class CommonArguments {
  public:
    Argument v, k, q;
    SequenceArguments given;
    Argument documents, initial_state;

    // SSD's states are [values, keys], and the delta rule's [keys, values].
    template <class Args>
    CommonArguments(const Args& args, const Checks& checks, const Argument& values, const Argument& keys,
                    const Argument& queries, Rule rule)
        : v(values.types(floating_types).rank(4)),
          k(keys.type_of(v).rank(4).axis_size(0, v.size(0), "the batch").axis_size(1, v.size(1), "the length")),
          q(queries.type_of(v).sizes_of(k)), given(args, checks, v),
          documents(checks.optional_input("sequence_ids", args.sequence_ids)
                        .types(index_types)
                        .sizes({v.size(0), v.size(1)})),
          initial_state(checks.optional_input("initial_state", args.initial_state)), rule_(rule),
          padding_(args.padding_slot) {
        check_sizes();
        (void)pool(initial_state);
    }

    [[nodiscard]] int64_t heads() const { return v.size(2); }
    [[nodiscard]] Argument like_v(const Argument& tensor) const { return tensor.type_of(v).sizes_of(v); }
    [[nodiscard]] Argument per_token(const Argument& tensor) const {
        return tensor.types(floating_types).sizes({v.size(0), v.size(1), heads()});
    }
    [[nodiscard]] Argument per_head(const Argument& tensor) const {
        return tensor.types(floating_types).sizes({heads()});
    }
    [[nodiscard]] Argument per_sequence(const Argument& states) const { return states_in(states, given.count()); }
    [[nodiscard]] Argument pool(const Argument& states) const {
        return given.slots.present() ? states_in(states.rank(4), states.size(0)) : per_sequence(states);
    }
    // Optional, unless `input` is always there.
    static Argument gradient_of(const Argument& input, const Argument& gradient) {
        check_needs(gradient, input);
        return gradient.types(floating_types).sizes_of(input);
    }

    [[nodiscard]] StateView state_view(const Argument& states) const;

    template <class Args>
    [[nodiscard]] Forward forward(const Args& args, const Checks& checks) const {
        const Argument out = like_v(checks.output("out", args.out));
        const Argument last_state = pool(checks.optional_output("last_state", args.last_state));
        if (initial_state.present()) last_state.sizes_of(initial_state).apart_from_or_exactly(initial_state);
        const SaveArguments saves(args, checks, given.count(), initial_state, last_state);
        return {.initial_state = state_view(initial_state),
                .out = token_view(out),
                .last_state = state_view(last_state),
                .saved_states = state_view(states_in(saves.states.rank(4), saves.states.size(0))),
                .saves = saves.describe(),
                .bad_count = counter_in(checks.counter(args.bad_count))};
    }

    template <class Args>
    [[nodiscard]] Backward backward(const Args& args, const Checks& checks) const {
        return {.initial_state = state_view(initial_state),
                .dout = token_view(like_v(checks.input("dout", args.dout))),
                .dlast_state = state_view(per_sequence(checks.optional_input("dlast_state", args.dlast_state))),
                .dinitial_state =
                    state_view(per_sequence(checks.optional_output("dinitial_state", args.dinitial_state))),
                .bad_count = counter_in(checks.counter(args.bad_count))};
    }

    // All but the gates and the options. `last_state` is absent in a backward call.
    [[nodiscard]] Recurrence recurrence(const cw_tensor& last_state) const;

  private:
    void check_sizes() const;
    [[nodiscard]] Argument states_in(const Argument& states, int64_t count) const;

    Rule rule_;
    int64_t padding_;
};

} // namespace cw::recurrent
