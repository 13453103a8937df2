// cw_ssd and cw_ssd_backward: check the arguments and state the problems.
#include "dispatch/operation.hpp"
#include "ops/recurrent/arguments.hpp"
#include "ops/recurrent/plan.hpp"
#include "tile/architecture.hpp"

namespace cw::recurrent {
namespace {

struct Inputs : CommonArguments {
    Argument dt, a, d, z, dt_bias;

    template <class Args>
    Inputs(const Args& args, const Checks& checks)
        : CommonArguments{args,
                          checks,
                          checks.input("x", args.x),
                          checks.input("b", args.b),
                          checks.input("c", args.c),
                          Rule::ssd},
          dt(per_token(checks.input("dt", args.dt))), a(per_head(checks.input("a", args.a))),
          d(checks.optional_input("d", args.d).types(floating_types).rank(1, 2)),
          z(like_v(checks.optional_input("z", args.z))),
          dt_bias(per_head(checks.optional_input("dt_bias", args.dt_bias))) {
        (void)(d.axes() == 2 ? d.sizes({heads(), v.size(3)}) : per_head(d));
    }

    template <class Args>
    void describe(Recurrence& problem, const Args& args, const cw_tensor& last_state) const {
        check_range("softplus", args.softplus, 0, 1);
        if (!(args.dt_min <= args.dt_max)) {
            fail(CW_INVALID_ARGUMENT, "dt_min is %g and dt_max is %g: they must be numbers, in that order", args.dt_min,
                 args.dt_max);
        }
        problem = recurrence(last_state);
        problem.gating = {.gate = token_view(dt),
                          .rates = head_matrix(a),
                          .bias = head_matrix(dt_bias),
                          .form = args.softplus != 0 ? GateForm::softplus_step : GateForm::step,
                          .least = args.dt_min,
                          .most = args.dt_max};
        problem.skip = head_matrix(d);
    }
};

Forward describe_forward(const cw_ssd_args& args, const Checks& checks) {
    const Inputs inputs(args, checks);
    Forward problem = inputs.forward(args, checks);
    inputs.describe(problem, args, args.last_state);
    problem.z = token_view(inputs.z);
    return problem;
}

Backward describe_backward(const cw_ssd_backward_args& args, const Checks& checks) {
    const Inputs inputs(args, checks);
    Backward problem = inputs.backward(args, checks);
    inputs.describe(problem, args, {});
    problem.z = token_view(inputs.z);
    problem.dv = token_view(inputs.like_v(checks.output("dx", args.dx)));
    problem.dgate = token_view(inputs.per_token(checks.output("ddt", args.ddt)));
    problem.drates = head_matrix(inputs.per_head(checks.output("da", args.da)));
    problem.dk = token_view(Inputs::gradient_of(inputs.k, checks.output("db", args.db)));
    problem.dq = token_view(Inputs::gradient_of(inputs.q, checks.output("dc", args.dc)));
    problem.dskip = head_matrix(Inputs::gradient_of(inputs.d, checks.optional_output("dd", args.dd)));
    problem.dz = token_view(inputs.like_v(Inputs::gradient_of(inputs.z, checks.optional_output("dz", args.dz))));
    problem.dbias = head_matrix(inputs.per_head(checks.optional_output("ddt_bias", args.ddt_bias)));
    return problem;
}

template <class Problem>
void fill_table(Table<Problem>& table) {
    if constexpr (built_for<Hopper>) add_rows(table, wgmma_ssd_methods());
    add_rows(table, tiled_ssd_methods());
    if constexpr (std::is_same_v<Problem, Forward>) add_step_rows(table);
    add_rows(table, general_methods());
}

} // namespace
} // namespace cw::recurrent

CW_DEFINE_OPERATION(ssd, dt_max, cw::recurrent::describe_forward, cw::recurrent::fill_table<cw::recurrent::Forward>)
CW_DEFINE_OPERATION(ssd_backward, dt_max, cw::recurrent::describe_backward,
                    cw::recurrent::fill_table<cw::recurrent::Backward>)
