// cw_causal_conv, its backward pass and its update: check the arguments and state the problems.
#include "crosswave/causal_conv.h"

#include "dispatch/operation.hpp"
#include "dispatch/sequence_arguments.hpp"
#include "ops/causal_conv/problem.hpp"

namespace cw::causal_conv {
namespace {

// The batch is `batch_axis`, and the channels and tokens follow it.
Signal signal_of(const Argument& argument, int batch_axis = -3) {
    return {{argument.data(), argument.dtype(), argument.stride(batch_axis + 2), argument.stride(batch_axis + 1)},
            argument.stride(batch_axis)};
}

FloatMatrix matrix_of(const Argument& argument) {
    return {argument.data(), argument.dtype(), argument.stride(-2), argument.stride(-1)};
}

// The arguments that all three operations have.
struct Common {
    Argument x;
    Argument weight;
    Argument bias;
    Argument state_slots;
    int64_t padding_slot;
    Convolution convolution{};

    template <class Args>
    Common(const Args& args, const Checks& checks, int batch_axis)
        : x(checks.input("x", args.x).types(floating_types).rank(2, 3)),
          weight(checks.input("weight", args.weight).types(floating_types).rank(2)),
          bias(checks.optional_input("bias", args.bias).types(floating_types)),
          state_slots(checks.optional_input("state_slots", args.state_slots).types(index_types)),
          padding_slot(args.padding_slot) {
        const int64_t channels = x.size(batch_axis + 1);
        weight.axis_size(0, channels, "x's channels");
        bias.sizes({channels});
        if (weight.size(1) < 1 || weight.size(1) > CW_CAUSAL_CONV_MAX_WIDTH) {
            fail(CW_UNSUPPORTED, "weight.sizes[1] is %" PRId64 ": the width must be 1 to %d", weight.size(1),
                 CW_CAUSAL_CONV_MAX_WIDTH);
        }
        if (args.activation != CW_ACTIVATION_NONE && args.activation != CW_ACTIVATION_SILU) {
            fail(CW_INVALID_ARGUMENT, "activation is %d: it must be CW_ACTIVATION_NONE or CW_ACTIVATION_SILU",
                 args.activation);
        }
        convolution = {x.size(batch_axis),
                       channels,
                       x.size(batch_axis + 2),
                       static_cast<int>(weight.size(1)),
                       args.activation == CW_ACTIVATION_SILU,
                       signal_of(x, batch_axis),
                       matrix_of(weight),
                       matrix_of(bias)};
    }

    [[nodiscard]] Argument like_x(const Argument& argument) const { return argument.type_of(x).sizes_of(x); }

    void check_state(const Argument& state) const {
        state.types(floating_types).rank(3).axis_size(1, convolution.channels, "x's channels");
        if (!state.present() || state.size(2) >= convolution.width - 1) return;
        fail(CW_INVALID_ARGUMENT, "%s.sizes[2] is %" PRId64 ": it must be at least %d, the width less 1", state.name(),
             state.size(2), convolution.width - 1);
    }

    [[nodiscard]] Slots slots_in(const Argument& pool, int64_t sequences, bool are_written) const {
        check_state(pool);
        state_slots.sizes({sequences});
        if (!state_slots.present()) pool.axis_size(0, sequences, "the number of sequences, as state_slots is absent");
        check_limit("the number of sequences times channels", sequences,
                    most_tensor_bytes / std::max<int64_t>(convolution.channels, 1));
        return {indices_of(state_slots), sequences, pool.present() ? pool.size(0) : INT64_MAX, padding_slot,
                are_written};
    }
};

// And those that the forward and backward passes have.
struct Pass : Common {
    Argument lengths;
    Argument starts;
    Argument ids;
    Argument initial_state;
    Argument has_initial_state;
    int64_t sequences;

    template <class Args>
    Pass(const Args& args, const Checks& checks)
        : Common(args, checks, -3),
          lengths(checks.optional_input("lengths", args.lengths).types(index_types).sizes({convolution.batch})),
          starts(checks.optional_input("sequence_starts", args.sequence_starts).types(index_types).rank(1)),
          ids(checks.optional_input("sequence_ids", args.sequence_ids).types(index_types)),
          initial_state(checks.optional_input("initial_state", args.initial_state)),
          has_initial_state(checks.optional_input("has_initial_state", args.has_initial_state).types(flag_types)),
          sequences(starts.present() ? starts.size(0) - 1 : convolution.batch) {
        ids.sizes({convolution.batch, convolution.length});
        check_not_both(lengths, {starts, ids}, "only one may say where sequences lie");
        check_not_both(starts, {ids}, "only one may say where sequences lie");
        if (starts.present()) x.axis_size(-3, 1, "as sequence_starts packs all sequences in one row");
        if (sequences < 0) fail(CW_INVALID_ARGUMENT, "sequence_starts.sizes[0] is 0: it must be sequences + 1");
        has_initial_state.sizes({sequences});
        check_needs(has_initial_state, initial_state);
    }

    // `last` is the final state or its gradient.
    [[nodiscard]] Sequences describe(const Argument& pool, const Argument& last, bool writes_states) const {
        check_not_both(ids, {initial_state, state_slots, last}, "states need sequence_starts instead");
        const Slots slots = slots_in(pool, sequences, writes_states);
        check_state(last);
        if (initial_state.present()) last.axis_size(2, initial_state.size(2), "initial_state's history");
        return {{{indices_of(starts), indices_of(lengths), convolution.length, convolution.length},
                 slots,
                 indices_of(has_initial_state)},
                indices_of(ids),
                signal_of(initial_state),
                (initial_state.present() ? initial_state : last).size(2)};
    }
};

Forward describe_forward(const cw_causal_conv_args& args, const Checks& checks) {
    const Pass pass(args, checks);
    const Argument& initial_state = pass.initial_state;
    const Argument y = pass.like_x(checks.output("y", args.y));
    const Argument last_state = checks.optional_output("last_state", args.last_state);
    const Argument counter = checks.counter(args.bad_count);
    Sequences sequences =
        pass.describe(initial_state.present() ? initial_state : last_state, last_state, last_state.present());
    if (initial_state.present()) last_state.sizes_of(initial_state).apart_from_or_exactly(initial_state);
    const SaveArguments saves(args, checks, pass.sequences, initial_state, last_state);
    check_not_both(pass.ids, {saves.states}, "states need sequence_starts instead");
    pass.check_state(saves.states);
    if (!initial_state.present() && !last_state.present()) sequences.history = saves.states.size(2);
    saves.states.axis_size(2, sequences.history, "the other states' history");
    return {pass.convolution,    sequences,        signal_of(y),           signal_of(last_state),
            counter_in(counter), saves.describe(), signal_of(saves.states)};
}

Backward describe_backward(const cw_causal_conv_backward_args& args, const Checks& checks) {
    const Pass pass(args, checks);
    const int64_t channels = pass.convolution.channels;
    const Argument dy = pass.like_x(checks.input("dy", args.dy));
    const Argument dlast = checks.optional_input("dlast_state", args.dlast_state);
    const Argument dx = pass.like_x(checks.output("dx", args.dx));
    const Argument dweight =
        checks.optional_output("dweight", args.dweight).types(floating_types).sizes_of(pass.weight);
    const Argument dbias = checks.optional_output("dbias", args.dbias).types(floating_types).sizes({channels});
    const Argument dinitial = checks.optional_output("dinitial_state", args.dinitial_state).types(floating_types);
    const Argument counter = checks.counter(args.bad_count);
    const Sequences sequences = pass.describe(pass.initial_state, dlast, false);
    check_needs(dinitial, pass.initial_state);
    for (const Argument& gradient : {dlast, dinitial}) gradient.sizes({sequences.count(), channels, sequences.history});
    return {pass.convolution,    sequences,          signal_of(dy),    signal_of(dlast),   signal_of(dx),
            signal_of(dinitial), matrix_of(dweight), matrix_of(dbias), counter_in(counter)};
}

Update describe_update(const cw_causal_conv_update_args& args, const Checks& checks) {
    const Common common(args, checks, 0);
    const int64_t batch = common.convolution.batch;
    const Argument ring =
        checks.optional_input("ring_positions", args.ring_positions).types(index_types).sizes({batch});
    const Argument state = checks.output("state", args.state);
    const Argument y = common.like_x(checks.output("y", args.y)).apart_from_or_exactly(common.x);
    const Slots slots = common.slots_in(state, batch, state.size(2) != 0);
    const Argument counter = checks.counter(args.bad_count);
    return {common.convolution,
            slots,
            state.size(2) != 0 ? indices_of(ring) : Indices{}, // a ring of no entries has no positions
            signal_of(state),
            state.size(2),
            signal_of(y, 0),
            counter_in(counter)};
}

} // namespace

std::string Convolution::summary() const {
    return formatted("%s batch=%" PRId64 " channels=%" PRId64 " length=%" PRId64 " width=%d",
                     cw_dtype_name(x.first.dtype), batch, channels, length, width);
}

} // namespace cw::causal_conv

CW_DEFINE_OPERATION(causal_conv, activation, cw::causal_conv::describe_forward, cw::causal_conv::add_forward_instances)
CW_DEFINE_OPERATION(causal_conv_backward, activation, cw::causal_conv::describe_backward,
                    cw::causal_conv::add_backward_instances)
CW_DEFINE_OPERATION(causal_conv_update, activation, cw::causal_conv::describe_update,
                    cw::causal_conv::add_update_instances)
