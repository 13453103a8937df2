// cw_delta_rule and cw_delta_rule_backward: check the arguments and state the problems.
#include <cmath>

#include "dispatch/operation.hpp"
#include "ops/recurrent/arguments.hpp"
#include "ops/recurrent/plan.hpp"
#include "tile/architecture.hpp"

namespace cw::recurrent {
namespace {

struct Inputs : CommonArguments {
    Argument g, beta, a_log, dt_bias;

    template <class Args>
    Inputs(const Args& args, const Checks& checks)
        : CommonArguments{args,
                          checks,
                          checks.input("v", args.v),
                          checks.input("k", args.k),
                          checks.input("q", args.q),
                          Rule::delta},
          g(checks.optional_input("g", args.g).types(floating_types).rank(3, 4)),
          beta(per_token(checks.optional_input("beta", args.beta))),
          a_log(per_head(checks.optional_input("a_log", args.a_log))),
          dt_bias(checks.optional_input("dt_bias", args.dt_bias)) {
        check_needs(a_log, g);
        check_needs(dt_bias, a_log);
        (void)(by_channel() ? g.sizes({v.size(0), v.size(1), heads(), k.size(3)}) : per_token(g));
        (void)like_bias(dt_bias);
    }

    [[nodiscard]] bool by_channel() const { return g.axes() == 4; }
    [[nodiscard]] Argument like_bias(const Argument& tensor) const {
        return by_channel() ? tensor.types(floating_types).sizes({heads(), k.size(3)}) : per_head(tensor);
    }

    template <class Args>
    void describe(Recurrence& problem, const Args& args, const cw_tensor& last_state) const {
        check_range("normalize_q_k", args.normalize_q_k, 0, 1);
        if (std::isinf(args.scale)) fail(CW_INVALID_ARGUMENT, "scale is %g: it must not be infinite", args.scale);
        if (!std::isfinite(args.lower_bound) || args.lower_bound > 0 || (args.lower_bound < 0 && !a_log.present())) {
            fail(CW_INVALID_ARGUMENT, "lower_bound is %g: it must be 0, or with a_log finite and negative",
                 args.lower_bound);
        }
        if (!std::isfinite(args.beta_limit) || args.beta_limit < 0 || (args.beta_limit > 0 && !beta.present())) {
            fail(CW_INVALID_ARGUMENT, "beta_limit is %g: it must be 0, or with beta finite and positive",
                 args.beta_limit);
        }
        const GateForm fused = args.lower_bound < 0 ? GateForm::bounded_decay : GateForm::softplus_decay;
        problem = recurrence(last_state);
        problem.rule = by_channel() ? Rule::channel_delta : Rule::delta;
        problem.gating = {.gate = token_view(g),
                          .beta = token_view(beta),
                          .rates = head_matrix(a_log),
                          .bias = head_matrix(dt_bias),
                          .form = a_log.present() ? fused : GateForm::log_decay,
                          .least = args.lower_bound,
                          .beta_limit = args.beta_limit};
        problem.scale =
            std::isnan(args.scale) ? static_cast<float>(1 / std::sqrt(std::max(problem.key_size, 1))) : args.scale;
        problem.normalizes = args.normalize_q_k != 0;
    }
};

Forward describe_forward(const cw_delta_rule_args& args, const Checks& checks) {
    const Inputs inputs(args, checks);
    Forward problem = inputs.forward(args, checks);
    inputs.describe(problem, args, args.last_state);
    return problem;
}

Backward describe_backward(const cw_delta_rule_backward_args& args, const Checks& checks) {
    const Inputs inputs(args, checks);
    Backward problem = inputs.backward(args, checks);
    inputs.describe(problem, args, {});
    problem.dq = token_view(Inputs::gradient_of(inputs.q, checks.output("dq", args.dq)));
    problem.dk = token_view(Inputs::gradient_of(inputs.k, checks.output("dk", args.dk)));
    problem.dv = token_view(inputs.like_v(checks.output("dv", args.dv)));
    problem.dgate = token_view(Inputs::gradient_of(inputs.g, checks.optional_output("dg", args.dg)));
    problem.dbeta = token_view(Inputs::gradient_of(inputs.beta, checks.optional_output("dbeta", args.dbeta)));
    problem.drates = head_matrix(Inputs::gradient_of(inputs.a_log, checks.optional_output("da_log", args.da_log)));
    problem.dbias = head_matrix(Inputs::gradient_of(inputs.dt_bias, checks.optional_output("ddt_bias", args.ddt_bias)));
    return problem;
}

template <class Problem>
void fill_table(Table<Problem>& table) {
    if constexpr (built_for<Hopper>) add_rows(table, wgmma_delta_methods());
    add_rows(table, tiled_delta_methods());
    if constexpr (built_for<Hopper>) add_rows(table, staged_channel_methods());
    add_rows(table, channel_delta_methods());
    if constexpr (std::is_same_v<Problem, Forward>) add_step_rows(table);
    add_rows(table, general_methods());
}

} // namespace
} // namespace cw::recurrent

CW_DEFINE_OPERATION(delta_rule, beta_limit, cw::recurrent::describe_forward,
                    cw::recurrent::fill_table<cw::recurrent::Forward>)
CW_DEFINE_OPERATION(delta_rule_backward, beta_limit, cw::recurrent::describe_backward,
                    cw::recurrent::fill_table<cw::recurrent::Backward>)
