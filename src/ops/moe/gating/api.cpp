// cw_moe_gating: checks the arguments.
#include "ops/moe/gating/problem.hpp"

#include <cmath>

#include "dispatch/operation.hpp"
#include "ops/moe/arguments.hpp"

namespace cw::moe {
namespace {

Gating describe(const cw_moe_gating_args& args, const Checks& checks) {
    const Argument logits = checks.input("logits", args.logits).types(floating_types).rank(2);
    const Argument ids = checks.output("topk_ids", args.topk_ids).types(index_types).rank(2);
    ids.axis_size(0, logits.size(0), "the tokens of logits");
    const Argument weights = checks.output("topk_weights", args.topk_weights).type(CW_F32).sizes_of(ids);
    const Argument bias =
        checks.optional_input("correction_bias", args.correction_bias).types(floating_types).sizes({logits.size(1)});
    check_range("scoring", args.scoring, CW_MOE_SCORING_SOFTMAX, CW_MOE_SCORING_SQRT_SOFTPLUS);
    check_range("shared_experts", args.shared_experts, 0, ids.size(1));
    check_range("groups", args.groups, 0, logits.size(1));
    check_range("kept_groups", args.kept_groups, args.groups != 0 ? 1 : 0, args.groups);
    if (args.groups != 0 && logits.size(1) % args.groups != 0)
        fail(CW_INVALID_ARGUMENT, "groups is %d: it must divide the %" PRId64 " experts", args.groups, logits.size(1));
    if (!std::isfinite(args.scale)) fail(CW_INVALID_ARGUMENT, "scale is %g: it must be finite", args.scale);
    const int64_t group_size = logits.size(1) / std::max(args.groups, 1), top_k = ids.size(1) - args.shared_experts;
    check_range("topk_ids.sizes[1] (top_k)", top_k, 0, group_size * std::max(args.kept_groups, 1));
    check_range("renormalize", args.renormalize, 0, 1);
    check_limit("the number of experts", logits.size(1), most_experts);
    check_limit("top_k", ids.size(1), most_slots);
    return {rows_of(logits),
            rows_of(ids),
            rows_of(weights),
            logits.size(0),
            static_cast<int>(logits.size(1)),
            static_cast<int>(top_k),
            args.renormalize != 0,
            args.scoring,
            {bias.data(), bias.dtype()},
            bias.stride(0),
            args.kept_groups < args.groups ? args.groups : 0,
            args.kept_groups,
            static_cast<int>(group_size),
            args.scale != 0 ? args.scale : 1,
            args.shared_experts};
}

} // namespace

std::string Gating::summary() const {
    return formatted("%s tokens=%" PRId64 " experts=%d top_k=%d", cw_dtype_name(logits.dtype), tokens, experts, top_k);
}

} // namespace cw::moe

CW_DEFINE_OPERATION(moe_gating, renormalize, cw::moe::describe, cw::moe::add_gating_instances)
