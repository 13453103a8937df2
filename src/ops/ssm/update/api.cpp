// cw_selective_state_update: checks the arguments, and states the flat form as one with heads.
#include "crosswave/ssm.h"
#include "dispatch/operation.hpp"
#include "ops/ssm/arguments.hpp"
#include "ops/ssm/update/problem.hpp"

namespace cw::ssm {
namespace {

UpdateProblem describe(const cw_selective_state_update_args& args, const Checks& checks) {
    const Argument u = checks.input("u", args.u).types(floating_types).rank(2, 3);
    const bool has_heads = u.axes() == 3;
    const std::span<const int64_t> channels = u.shape().subspan(1);
    const auto like_u = [&](const Argument& argument) { return argument.types(floating_types).sizes_of(u); };
    const auto with_channels = [&](const Argument& argument, int first_axis) {
        for (int axis = 1; axis < u.axes(); ++axis) argument.axis_size(first_axis + axis - 1, u.size(axis), "as in u");
        return argument.types(floating_types);
    };

    const Argument slots = checks.optional_input("state_slots", args.state_slots).types(index_types).sizes({u.size(0)});
    const Argument state = with_channels(checks.output("state", args.state).rank(u.axes() + 1), 1);
    if (!slots.present()) state.axis_size(0, u.size(0), "u's batch, as state_slots is absent");
    const int64_t states = state.size(-1);
    const Argument a = with_channels(checks.input("a", args.a).rank(u.axes()), 0).axis_size(-1, states, "as in state");
    const Argument b = checks.input("b", args.b).types(floating_types).rank(2, 3);
    b.axis_size(0, u.size(0), "u's batch").axis_size(-1, states, "as in state");
    const Argument c = checks.input("c", args.c).types(floating_types).sizes_of(b);
    const Argument delta = like_u(checks.input("delta", args.delta));
    const Argument z = like_u(checks.optional_input("z", args.z));
    const Argument d = checks.optional_input("d", args.d).types(floating_types).sizes(channels);
    const Argument bias = checks.optional_input("delta_bias", args.delta_bias).types(floating_types).sizes(channels);
    const Argument out = like_u(checks.output("out", args.out));
    const Argument counter = checks.counter(args.bad_count);

    const int64_t groups = b.axes() == 3 ? b.size(1) : 1;
    check_groups("b", groups, u.size(1), has_heads ? "heads" : "channels");
    check_options(args);
    check_limit("states (the last size of state)", states, CW_SCAN_MAX_STATES);
    for (const Argument& signal : {u, delta, z}) out.apart_from_or_exactly(signal);

    const int64_t heads = has_heads ? u.size(1) : groups;
    const int64_t head_channels = has_heads ? u.size(2) : u.size(1) / groups;
    // Each of these may have an axis of rows before its channels, and one of states after them.
    const auto field = [&](const Argument& argument, int first_axis) {
        const int last_axis = first_axis + (has_heads ? 1 : 0);
        return Field{.first = {argument.data(), argument.dtype()},
                     .row_stride = first_axis == 1 ? argument.stride(0) : 0,
                     .group_stride = argument.stride(first_axis) * (has_heads ? 1 : head_channels),
                     .channel_stride = argument.stride(last_axis),
                     .state_stride = argument.stride(last_axis + 1)};
    };
    const auto coefficients = [](const Argument& argument) {
        return Field{.first = {argument.data(), argument.dtype()},
                     .row_stride = argument.stride(0),
                     .group_stride = argument.axes() == 3 ? argument.stride(1) : 0,
                     .state_stride = argument.stride(-1)};
    };
    return {.batch = u.size(0),
            .heads = heads,
            .head_channels = head_channels,
            .group_heads = heads / groups,
            .states = static_cast<int>(states),
            .state = field(state, 1),
            .u = field(u, 1),
            .delta = field(delta, 1),
            .a = field(a, 0),
            .b = coefficients(b),
            .c = coefficients(c),
            .d = field(d, 0),
            .z = field(z, 1),
            .delta_bias = field(bias, 0),
            .out = field(out, 1),
            .slots = {indices_of(slots), u.size(0), state.size(0), args.padding_slot, true},
            .bad_count = counter_in(counter),
            .softplus = args.softplus != 0,
            .normalizes = args.normalize_b_c != 0,
            .epsilon = args.epsilon};
}

} // namespace

std::string UpdateProblem::summary() const {
    return formatted("%s state, batch=%" PRId64 " heads=%" PRId64 " channels=%" PRId64 " states=%d",
                     cw_dtype_name(state.first.dtype), batch, heads, head_channels, states);
}

} // namespace cw::ssm

CW_DEFINE_OPERATION(selective_state_update, epsilon, cw::ssm::describe, cw::ssm::add_update_instances)
