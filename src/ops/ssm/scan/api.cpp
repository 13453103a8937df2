// cw_selective_scan and cw_selective_scan_backward: check the arguments and state the problems.
#include "dispatch/operation.hpp"
#include "dispatch/sequence_arguments.hpp"
#include "ops/ssm/arguments.hpp"
#include "ops/ssm/scan/problem.hpp"

namespace cw::ssm {
namespace {

constexpr std::array<cw_dtype, 2> weight_types = {CW_F32, CW_C64};
constexpr std::array<cw_dtype, 1> complex_types = {CW_C64};

// These keep every workspace size within 64 bits.
constexpr int64_t most_elements = int64_t{1} << 44;

// `axes` names the stride that each axis of the argument sets.
Field field_of(const Argument& argument, std::initializer_list<int64_t Field::*> axes) {
    const bool paired = argument.dtype() == CW_C64;
    Field field{{argument.data(), paired ? CW_F32 : argument.dtype()}};
    int axis = 0;
    for (int64_t Field::* stride : axes) field.*stride = argument.stride(axis++) * (paired ? 2 : 1);
    field.imaginary_stride = paired ? 1 : 0;
    return field;
}

Field signal_field(const Argument& signal) {
    return field_of(signal, {&Field::row_stride, &Field::channel_stride, &Field::token_stride});
}

Field state_field(const Argument& state) {
    return field_of(state, {&Field::row_stride, &Field::channel_stride, &Field::state_stride});
}

Field weight_field(const Argument& weight) { return field_of(weight, {&Field::channel_stride, &Field::state_stride}); }

bool is_per_token(const Argument& coefficients) { return coefficients.axes() > 2; }

Field coefficient_field(const Argument& coefficients, int parts) {
    if (!is_per_token(coefficients)) return weight_field(coefficients);
    return {.first = {coefficients.data(), coefficients.dtype()},
            .row_stride = coefficients.stride(0),
            .group_stride = coefficients.axes() == 4 ? coefficients.stride(1) : 0,
            .state_stride = coefficients.stride(-2),
            .token_stride = parts * coefficients.stride(-1),
            .imaginary_stride = parts == 2 ? coefficients.stride(-1) : 0};
}

// The arguments that the two directions share, checked in the order of their declaration.
struct Inputs {
    Argument u, delta, z, a, b, c, d, delta_bias;
    SequenceArguments given;
    Argument initial_state;

    template <class Args>
    Inputs(const Args& args, const Checks& checks)
        : u(checks.input("u", args.u).types(floating_types).rank(3)), delta(like_u(checks.input("delta", args.delta))),
          z(like_u(checks.optional_input("z", args.z))),
          a(checks.input("a", args.a).types(weight_types).rank(2).axis_size(0, channels(), "u's channels")),
          b(coefficients(checks.input("b", args.b))), c(coefficients(checks.input("c", args.c))),
          d(per_channel(checks.optional_input("d", args.d))),
          delta_bias(per_channel(checks.optional_input("delta_bias", args.delta_bias))), given(args, checks, u),
          initial_state(pool(checks.optional_input("initial_state", args.initial_state))) {}

    [[nodiscard]] int64_t channels() const { return u.size(1); }
    [[nodiscard]] int64_t states() const { return a.size(1); }
    [[nodiscard]] int parts() const { return a.dtype() == CW_C64 ? 2 : 1; }
    [[nodiscard]] std::span<const cw_dtype> state_types() const {
        return parts() == 2 ? std::span<const cw_dtype>(complex_types) : floating_types;
    }

    [[nodiscard]] Argument like_u(const Argument& signal) const { return signal.type_of(u).sizes_of(u); }
    [[nodiscard]] Argument per_channel(const Argument& vector) const {
        return vector.types(floating_types).sizes({channels()});
    }
    [[nodiscard]] Argument per_sequence(const Argument& state) const {
        return state.types(state_types()).sizes({given.count(), channels(), states()});
    }
    [[nodiscard]] Argument pool(const Argument& state) const {
        return given.slots.present() ? any_pool(state) : per_sequence(state);
    }
    [[nodiscard]] Argument any_pool(const Argument& state) const {
        return state.types(state_types()).rank(3).sizes({state.size(0), channels(), states()});
    }
    [[nodiscard]] Argument checkpoints(const Argument& saved) const {
        return saved.type_of(a)
            .sizes({u.size(0), divide_up(u.size(2), checkpoint_interval), channels(), states()})
            .contiguous();
    }
    [[nodiscard]] Argument gradient_of(const Argument& input, const Argument& gradient) const {
        return gradient.types(is_per_token(input) ? floating_types : state_types()).sizes_of(input);
    }

    template <class Args>
    [[nodiscard]] Scan scan(const Args& args, const Argument& states_pool, bool writes_states) const {
        check_options(args);
        if (args.normalize_b_c != 0 && (parts() == 2 || !is_per_token(b) || !is_per_token(c))) {
            fail(CW_INVALID_ARGUMENT, "normalize_b_c is 1: it needs a real a, and b and c per token");
        }
        check_limit("states (a.sizes[1])", states(), CW_SCAN_MAX_STATES);
        check_limit("the number of elements of u", u.elements(), most_elements);
        check_limit("sequences", given.count(), most_elements / std::max<int64_t>(channels(), 1));
        return {.batch = u.size(0),
                .channels = channels(),
                .groups = groups(),
                .states = static_cast<int>(states()),
                .checkpoint_states = static_cast<int>(states()),
                .parts = parts(),
                .sequences = given.describe(u.size(2), states_pool, args.padding_slot, writes_states),
                .u = signal_field(u),
                .delta = signal_field(delta),
                .a = weight_field(a),
                .b = coefficient_field(b, parts()),
                .c = coefficient_field(c, parts()),
                .d = field_of(d, {&Field::channel_stride}),
                .z = signal_field(z),
                .delta_bias = field_of(delta_bias, {&Field::channel_stride}),
                .initial_state = state_field(initial_state),
                .b_per_token = is_per_token(b),
                .c_per_token = is_per_token(c),
                .softplus = args.softplus != 0,
                .normalizes = args.normalize_b_c != 0,
                .epsilon = args.epsilon};
    }

  private:
    static int64_t groups_of(const Argument& tensor) { return tensor.axes() == 4 ? tensor.size(1) : 1; }

    [[nodiscard]] int64_t groups() const {
        if (is_per_token(b) && is_per_token(c) && groups_of(b) != groups_of(c)) {
            fail(CW_INVALID_ARGUMENT, "c has %" PRId64 " groups: it must have b's %" PRId64, groups_of(c),
                 groups_of(b));
        }
        return std::max(groups_of(b), groups_of(c));
    }

    [[nodiscard]] Argument coefficients(const Argument& tensor) const {
        if (!is_per_token(tensor.rank(2, 4))) return tensor.type_of(a).sizes_of(a);
        check_groups(tensor.name(), groups_of(tensor), channels(), "channels");
        return tensor.type_of(u)
            .axis_size(0, u.size(0), "u's batch")
            .axis_size(-2, states(), "a's states")
            .axis_size(-1, parts() * u.size(2), parts() == 2 ? "twice u's length, as a is complex" : "u's length");
    }
};

ForwardProblem describe_forward(const cw_selective_scan_args& args, const Checks& checks) {
    const Inputs inputs(args, checks);
    const Argument out = inputs.like_u(checks.output("out", args.out));
    const Argument y = inputs.like_u(checks.optional_output("y", args.y));
    const Argument last_state = inputs.pool(checks.optional_output("last_state", args.last_state));
    if (inputs.initial_state.present()) last_state.sizes_of(inputs.initial_state);
    const Argument checkpoints = inputs.checkpoints(checks.optional_output("checkpoints", args.checkpoints));
    const Argument counter = checks.counter(args.bad_count);

    const SaveArguments saves(args, checks, inputs.given.count(), inputs.initial_state, last_state);

    out.apart_from_or_exactly(inputs.z);
    if (!saves.slots.present())
        out.apart_from_or_exactly(inputs.u).apart_from_or_exactly(inputs.delta); // which saves read again
    last_state.apart_from_or_exactly(inputs.initial_state);

    return {inputs.scan(args, last_state.present() ? last_state : inputs.initial_state, last_state.present()),
            signal_field(out),
            signal_field(y),
            state_field(last_state),
            checkpoints.data(),
            counter_in(counter),
            saves.describe(),
            state_field(inputs.any_pool(saves.states))};
}

BackwardProblem describe_backward(const cw_selective_scan_backward_args& args, const Checks& checks) {
    const Inputs inputs(args, checks);
    const Argument checkpoints = inputs.checkpoints(checks.optional_input("checkpoints", args.checkpoints));
    const Argument grad_out = inputs.like_u(checks.input("dout", args.dout));
    const Argument grad_last = inputs.per_sequence(checks.optional_input("dlast_state", args.dlast_state));
    const Argument grad_u = inputs.like_u(checks.output("du", args.du));
    const Argument grad_delta = inputs.like_u(checks.output("ddelta", args.ddelta));
    const Argument grad_a = inputs.gradient_of(inputs.a, checks.output("da", args.da));
    const Argument grad_b = inputs.gradient_of(inputs.b, checks.output("db", args.db));
    const Argument grad_c = inputs.gradient_of(inputs.c, checks.output("dc", args.dc));
    const Argument grad_d = inputs.per_channel(checks.optional_output("dd", args.dd));
    const Argument grad_z = inputs.like_u(checks.optional_output("dz", args.dz));
    const Argument grad_bias = inputs.per_channel(checks.optional_output("ddelta_bias", args.ddelta_bias));
    const Argument grad_initial = inputs.per_sequence(checks.optional_output("dinitial_state", args.dinitial_state));
    const Argument out = inputs.like_u(checks.optional_output("out", args.out));
    const Argument counter = checks.counter(args.bad_count);
    if (grad_z.present() && !inputs.z.present()) fail(CW_INVALID_ARGUMENT, "dz is given but z is absent");

    return {inputs.scan(args, inputs.initial_state, false),
            checkpoints.present(),
            checkpoints.data(),
            signal_field(grad_out),
            state_field(grad_last),
            signal_field(grad_u),
            signal_field(grad_delta),
            weight_field(grad_a),
            coefficient_field(grad_b, inputs.parts()),
            coefficient_field(grad_c, inputs.parts()),
            field_of(grad_d, {&Field::channel_stride}),
            signal_field(grad_z),
            field_of(grad_bias, {&Field::channel_stride}),
            state_field(grad_initial),
            signal_field(out),
            counter_in(counter)};
}

template <class Problem>
void fill_table(Table<Problem>& table) {
    Table<Problem> tiled;
    add_tiled_instances(tiled);
    for (const Instance<Problem>& instance : tiled.instances()) table.add(in_banks(instance));
    add_run_instances(table);
    add_general_instances(table);
}

} // namespace

void fill_forward_table(Table<ForwardProblem>& table) {
    Table<ForwardProblem> plain;
    fill_table(plain);
    for (const Instance<ForwardProblem>& instance : plain.instances()) table.add(with_saves(instance));
}

std::string Scan::summary() const {
    return formatted("%s%s sequences=%" PRId64 " channels=%" PRId64 " length=%" PRId64 " states=%d groups=%" PRId64,
                     cw_dtype_name(u.first.dtype), parts == 2 ? " complex" : "", sequences.count(), channels, length(),
                     states, groups);
}

} // namespace cw::ssm

CW_DEFINE_OPERATION(selective_scan, epsilon, cw::ssm::describe_forward, cw::ssm::fill_forward_table)
CW_DEFINE_OPERATION(selective_scan_backward, epsilon, cw::ssm::describe_backward,
                    cw::ssm::fill_table<cw::ssm::BackwardProblem>)
