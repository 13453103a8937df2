// cw_moe_weight_gradient: checks the arguments.
#include "dispatch/operation.hpp"
#include "ops/moe/arguments.hpp"
#include "ops/moe/weight_gradient/problem.hpp"

namespace cw::moe {
namespace {

constexpr int64_t most_columns = int64_t{1} << 22;
constexpr int64_t most_gradient_experts = int64_t{1} << 16;
constexpr int64_t most_listed = int64_t{1} << 29;
constexpr int64_t most_weights = int64_t{1} << 38;

PairRows pair_rows_of(const Argument& rows, int top_k, bool is_scaled) {
    return {
        OutputMatrix::make({rows.data(), rows.dtype()}, rows.stride(0), slot_stride_of(rows, top_k), rows.stride(-1)),
        static_cast<int>(rows.size(-1)), is_scaled};
}

WeightGradientProblem describe(const cw_moe_weight_gradient_args& args, const Checks& checks) {
    check_range("top_k", args.top_k, 0, INT32_MAX);
    check_tile_size(args.tile_size);
    const Argument a = checks.input("a", args.a).types(floating_types).rank(2, 3);
    const Argument dd = checks.input("dd", args.dd).type_of(a).rank(2, 3).axis_size(0, a.size(0), "a's tokens");
    const ListArguments list(args, checks);
    const Argument dweight = checks.output("dweight", args.dweight).types(floating_types).rank(3);
    dweight.axis_size(1, dd.size(-1), "dd's columns (n)").axis_size(2, a.size(-1), "a's columns (k)");
    const Argument counter = checks.counter(args.bad_count);

    check_limit("the number of experts", dweight.size(0), most_gradient_experts);
    check_limit("n", dweight.size(1), most_columns);
    check_limit("k", dweight.size(2), most_columns);
    check_limit("the number of elements of dweight", dweight.elements(), most_weights);
    check_limit("sorted_token_ids.sizes[0]", list.ids.size(0), most_listed);

    PairRows rows = pair_rows_of(dd, args.top_k, list.weights.present()), columns = pair_rows_of(a, args.top_k, false);
    const bool transposed = dweight.stride(1) == 1;
    if (transposed) std::swap(rows, columns);
    const OutputMatrix d = OutputMatrix::make({dweight.data(), dweight.dtype()}, dweight.stride(0),
                                              dweight.stride(transposed ? 2 : 1), dweight.stride(transposed ? 1 : 2));
    return {list.describe(a.size(0), dweight.size(0)),
            rows,
            columns,
            {d, {}, {}, rows.columns, columns.columns, 1, 0, CW_ACTIVATION_NONE},
            counter_in(counter)};
}

void fill_table(Table<WeightGradientProblem>& table) {
    if constexpr (built_for<Hopper>) add_wgmma_instances(table);
    add_tiled_instances(table);
}

} // namespace

std::string WeightGradientProblem::summary() const {
    return formatted("%s out=%s tokens=%d top_k=%d experts=%d tile_size=%d rows=%d columns=%d",
                     cw_dtype_name(rows.matrix.first.dtype), cw_dtype_name(epilogue.d.first.dtype), list.tokens,
                     list.top_k, list.experts, list.tile_size.value, rows.columns, columns.columns);
}

} // namespace cw::moe

CW_DEFINE_OPERATION(moe_weight_gradient, tile_size, cw::moe::describe, cw::moe::fill_table)
