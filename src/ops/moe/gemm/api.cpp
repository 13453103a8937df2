// cw_moe_gemm: checks the arguments.
#include "dispatch/operation.hpp"
#include "ops/moe/arguments.hpp"
#include "ops/moe/gemm/problem.hpp"

namespace cw::moe {
namespace {

// These keep the tiles of any list within a schedule's 32-bit counts.
constexpr int64_t most_along_an_axis = int64_t{1} << 28;
constexpr int64_t most_listed_sums = int64_t{1} << 36;

MatrixView matrices_of(const Argument& weight) {
    return {weight.data(),    weight.dtype(),   weight.size(1),   weight.size(2),
            weight.stride(0), weight.stride(1), weight.stride(2), weight.size(0)};
}

OutputMatrix biases_of(const Argument& bias) {
    return OutputMatrix::make({bias.data(), bias.dtype()}, 0, bias.stride(0), bias.stride(1));
}

GemmProblem describe(const cw_moe_gemm_args& args, const Checks& checks) {
    check_range("top_k", args.top_k, 0, INT32_MAX);
    check_tile_size(args.tile_size);
    check_activation(args.activation);
    check_range("accumulate", args.accumulate, 0, 1);
    check_range("allow_atomics", args.allow_atomics, 0, 1);

    const Argument a = checks.input("a", args.a).types(floating_types).rank(2, 3);
    const Argument weight = checks.input("weight", args.weight).type_of(a).rank(3);
    weight.axis_size(2, a.size(-1), "a's columns (k)");
    const Argument gate = checks.optional_input("gate_weight", args.gate_weight).type_of(a).sizes_of(weight);
    const Argument bias = checks.optional_input("bias", args.bias);
    const Argument gate_bias = checks.optional_input("gate_bias", args.gate_bias);
    for (const Argument& biases : {bias, gate_bias}) {
        biases.types(floating_types).sizes({weight.size(0), weight.size(1)});
    }
    if (gate_bias.present() && !gate.present()) {
        fail(CW_INVALID_ARGUMENT, "gate_bias is given but gate_weight is absent: a gate's bias needs a gate");
    }

    const ListArguments given(args, checks);

    const Argument d = checks.output("d", args.d).types(floating_types).rank(2, 3);
    d.axis_size(0, a.size(0), "a's tokens").axis_size(-1, weight.size(1), "weight's rows (n)");
    if (d.axes() == 3) check_range("accumulate, as d has a row for each pair,", args.accumulate, 0, 0);
    const Argument counter = checks.counter(args.bad_count);

    const SortedList list = given.describe(a.size(0), weight.size(0));
    check_limit("the number of experts", weight.size(0), most_along_an_axis);
    check_limit("n", weight.size(1), most_along_an_axis);
    check_limit("k", weight.size(2), most_along_an_axis);
    check_limit("n times the length of sorted_token_ids", weight.size(1) * given.ids.size(0), most_listed_sums);

    return {.list = list,
            .a = {{a.data(), a.dtype()},
                  a.stride(0),
                  slot_stride_of(a, args.top_k),
                  0,
                  a.stride(-1),
                  static_cast<int>(a.size(-1))},
            .weights = {matrices_of(weight), matrices_of(gate.present() ? gate : weight), gate.present()},
            .epilogue = {.terms = PairMatrix::make({d.data(), d.dtype()}, d.stride(0), slot_stride_of(d, args.top_k),
                                                   d.stride(-1)),
                         .bias = biases_of(bias),
                         .gate_bias = biases_of(gate_bias),
                         .columns = static_cast<int>(weight.size(1)),
                         .activation = args.activation,
                         .is_gated = gate.present()},
            .bad = counter_in(counter),
            .combines = d.axes() == 2,
            .accumulates = args.accumulate != 0,
            .allows_atomics = args.allow_atomics != 0};
}

void fill_table(Table<GemmProblem>& table) {
    if constexpr (built_for<Hopper>) add_wgmma_instances(table);
    add_tiled_instances(table);
}

} // namespace

std::string GemmProblem::summary() const {
    const auto word = [](bool applies, const char* text) { return applies ? text : ""; };
    return formatted("%s out=%s tokens=%d top_k=%d experts=%d tile_size=%d n=%d k=%d", cw_dtype_name(a.first.dtype),
                     cw_dtype_name(epilogue.terms.first.dtype), list.tokens, list.top_k, list.experts,
                     list.tile_size.value, epilogue.columns, a.depth) +
           word(a.slot_stride != 0, " pair_rows") + word(epilogue.is_gated, " gated") +
           word(epilogue.activation != CW_ACTIVATION_NONE, " activated") +
           word(epilogue.bias.present() || epilogue.gate_bias.present(), " bias") + word(combines, " combined") +
           word(accumulates && allows_atomics, " atomics");
}

} // namespace cw::moe

CW_DEFINE_OPERATION(moe_gemm, allow_atomics, cw::moe::describe, cw::moe::fill_table)
