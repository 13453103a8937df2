// cw_moe_gating: checks the arguments.
#include "ops/moe/gating/problem.hpp"

#include "dispatch/operation.hpp"
#include "ops/moe/arguments.hpp"

namespace cw::moe {
namespace {

Gating describe(const cw_moe_gating_args& args, const Checks& checks) {
    const Argument logits = checks.input("logits", args.logits).types(floating_types).rank(2);
    const Argument ids = checks.output("topk_ids", args.topk_ids).types(index_types).rank(2);
    ids.axis_size(0, logits.size(0), "the tokens of logits");
    const Argument weights = checks.output("topk_weights", args.topk_weights).type(CW_F32).sizes_of(ids);
    check_range("topk_ids.sizes[1] (top_k)", ids.size(1), 0, logits.size(1));
    check_range("renormalize", args.renormalize, 0, 1);
    check_limit("the number of experts", logits.size(1), most_experts);
    check_limit("top_k", ids.size(1), most_slots);
    return {rows_of(logits),
            rows_of(ids),
            rows_of(weights),
            logits.size(0),
            static_cast<int>(logits.size(1)),
            static_cast<int>(ids.size(1)),
            args.renormalize != 0};
}

} // namespace

std::string Gating::summary() const {
    return formatted("%s tokens=%" PRId64 " experts=%d top_k=%d", cw_dtype_name(logits.dtype), tokens, experts, top_k);
}

} // namespace cw::moe

CW_DEFINE_OPERATION(moe_gating, renormalize, cw::moe::describe, cw::moe::add_gating_instances)
