// cw_moe_gemm: checks the arguments.
#include <cmath>

#include "dispatch/coded_arguments.hpp"
#include "dispatch/operation.hpp"
#include "ops/moe/arguments.hpp"
#include "ops/moe/gemm/problem.hpp"

namespace cw::moe {
namespace {

// These keep the tiles of any list within a schedule's 32-bit counts.
constexpr int64_t most_along_an_axis = int64_t{1} << 28;
constexpr int64_t most_listed_sums = int64_t{1} << 36;

CodedView matrices_of(const Argument& weight, const Coding& coding) {
    return {{weight.data(), weight.dtype(), weight.size(1), weight.size(2), weight.stride(0), weight.stride(1),
             weight.stride(2), weight.size(0)},
            coding};
}

// A gate has each of these tensors exactly if the weight has.
void check_like_weight(const Argument& of_gate, const Argument& of_weight, const Argument& gate) {
    check_needs(of_gate, gate);
    check_needs(of_gate, of_weight);
    if (gate.present()) check_needs(of_weight, of_gate);
    of_gate.type_of(of_weight);
}

ExpertWeights weights_of(const cw_moe_gemm_args& args, const Checks& checks, const Argument& weight,
                         const Argument& gate) {
    const auto coded = [&](const Argument& codes, const Argument& scales, const Argument& zeros) {
        return CodedArguments{"weight_",           codes, scales, zeros, args.weight_packing, args.weight_block_k,
                              args.weight_block_n, 2,     1,      true};
    };
    const CodedArguments own = coded(weight, checks.optional_input("weight_block_scales", args.weight_block_scales),
                                     checks.optional_input("weight_block_zeros", args.weight_block_zeros));
    const CodedArguments of_gate = coded(gate, checks.optional_input("gate_block_scales", args.gate_block_scales),
                                         checks.optional_input("gate_block_zeros", args.gate_block_zeros));
    const CodedView matrices = matrices_of(weight, own.checked());
    check_like_weight(of_gate.scales, own.scales, gate);
    check_like_weight(of_gate.zeros, own.zeros, gate);
    return {matrices, gate.present() ? matrices_of(gate, of_gate.checked()) : matrices, gate.present()};
}

GateClamp clamp_of(const cw_moe_gemm_args& args, const Argument& gate) {
    for (const auto& [name, value] :
         {std::pair{"limit", args.limit}, {"gate_gain", args.gate_gain}, {"up_offset", args.up_offset}}) {
        if (!std::isfinite(value)) fail(CW_INVALID_ARGUMENT, "%s is %g: it must be finite", name, value);
        if (value != 0 && !gate.present())
            fail(CW_INVALID_ARGUMENT, "%s is %g but gate_weight is absent: it needs a gate", name, value);
    }
    if (args.limit < 0) fail(CW_INVALID_ARGUMENT, "limit is %g: it must not be negative", args.limit);
    const float gain = args.gate_gain != 0 ? args.gate_gain : 1;
    return {args.limit != 0 ? args.limit : INFINITY, gain, 1 / gain, args.up_offset};
}

void read_line_scales(const cw_moe_gemm_args& args, const Checks& checks, const Argument& a, const Argument& weight,
                      const Argument& gate, TermEpilogue& epilogue) {
    const auto scales = [&](const char* name, const cw_tensor& view, const Argument& codes, int axes) {
        const Argument given = checks.optional_input(name, view).type(CW_F32).rank(0, axes);
        if (given.present() && !is_code(codes.dtype()))
            fail(CW_INVALID_ARGUMENT, "%s is given but %s is not of codes", name, codes.name());
        for (int axis = -given.axes(); axis < 0; ++axis) {
            if (given.size(axis) != 1) given.axis_size(axis, codes.size(axis + axes), "that of its codes, or 1");
        }
        return given;
    };
    const Argument of_a = scales("a_scale", args.a_scale, a, a.axes() - 1);
    const Argument of_weight = scales("weight_scale", args.weight_scale, weight, 2);
    const Argument of_gate = scales("gate_scale", args.gate_scale, weight, 2);
    check_like_weight(of_gate, of_weight, gate);
    epilogue.row_scales = PairMatrix::make({of_a.data(), of_a.dtype()}, of_a.stride(1 - a.axes()),
                                           a.axes() == 3 ? of_a.stride(-1) : 0, 0);
    const auto by_columns = [](const Argument& given) {
        return OutputMatrix::make({given.data(), given.dtype()}, 0, given.stride(-2), given.stride(-1));
    };
    epilogue.column_scales = by_columns(of_weight);
    epilogue.gate_scales = by_columns(of_gate);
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

    const Argument a = checks.input("a", args.a).types(codes_and_floats).rank(2, 3);
    const Argument weight = checks.input("weight", args.weight).rank(3);
    is_code(a.dtype()) || is_code(weight.dtype()) ? weight.types(code_types) : weight.type_of(a);
    const bool has_pair_rows = a.axes() == 3;
    check_range("a_packing", args.a_packing, CW_PACKING_NONE, CW_PACKING_U4);
    check_range("weight_packing", args.weight_packing, CW_PACKING_NONE, CW_PACKING_U4);
    const CodedArguments of_a{"a_",
                              a,
                              checks.optional_input("a_block_scales", args.a_block_scales),
                              no_zeros(),
                              args.a_packing,
                              args.a_block_k,
                              1,
                              a.axes() - 1,
                              has_pair_rows ? 1 : 0,
                              true};
    Coding coding = of_a.checked();
    if (!has_pair_rows) coding.scales.line_stride = 0;
    const bool halves = args.weight_packing != CW_PACKING_NONE;
    if (halves && of_a.values() % 2 != 0)
        fail(CW_INVALID_ARGUMENT, "a's last size is %" PRId64 ": with weight_packing it must be even", of_a.values());
    weight.axis_size(2, of_a.values() / (halves ? 2 : 1), halves ? "half of a's columns (k)" : "a's columns (k)");
    const Argument gate = checks.optional_input("gate_weight", args.gate_weight).type_of(weight).sizes_of(weight);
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
    check_limit("k", of_a.values(), most_along_an_axis);
    check_limit("n times the length of sorted_token_ids", weight.size(1) * given.ids.size(0), most_listed_sums);

    GemmProblem problem{.list = list,
                        .a = {{a.data(), a.dtype()},
                              a.stride(0),
                              slot_stride_of(a, args.top_k),
                              0,
                              a.stride(-1),
                              static_cast<int>(a.size(-1)),
                              0,
                              coding},
                        .weights = weights_of(args, checks, weight, gate),
                        .epilogue = {.terms = PairMatrix::make({d.data(), d.dtype()}, d.stride(0),
                                                               slot_stride_of(d, args.top_k), d.stride(-1)),
                                     .bias = biases_of(bias),
                                     .gate_bias = biases_of(gate_bias),
                                     .columns = static_cast<int>(weight.size(1)),
                                     .activation = args.activation,
                                     .is_gated = gate.present(),
                                     .clamp = clamp_of(args, gate)},
                        .bad = counter_in(counter),
                        .combines = d.axes() == 2,
                        .accumulates = args.accumulate != 0,
                        .allows_atomics = args.allow_atomics != 0};
    read_line_scales(args, checks, a, weight, gate, problem.epilogue);
    problem.epilogue.has_integer_sums = has_integer_sums(problem.a.format(), problem.weights.format());
    return problem;
}

void fill_table(Table<GemmProblem>& table) {
    if constexpr (built_for<Hopper>) {
        add_wgmma_instances(table);
        add_coded_wgmma_instances(table);
    }
    add_tiled_instances(table);
    add_coded_instances(table);
}

} // namespace

std::string GemmProblem::summary() const {
    const auto word = [](bool applies, const char* text) { return applies ? text : ""; };
    return formatted("%s out=%s tokens=%d top_k=%d experts=%d tile_size=%d n=%d k=%d", cw_dtype_name(a.first.dtype),
                     cw_dtype_name(epilogue.terms.first.dtype), list.tokens, list.top_k, list.experts,
                     list.tile_size.value, epilogue.columns, a.values()) +
           (is_code(weights.weight.dtype) ? std::string(" weights=") + cw_dtype_name(weights.weight.dtype) : "") +
           a.coding.summary("a_") + weights.weight.coding.summary("weight_") + word(a.slot_stride != 0, " pair_rows") +
           word(epilogue.is_gated, " gated") + word(epilogue.activation != CW_ACTIVATION_NONE, " activated") +
           word(epilogue.bias.present() || epilogue.gate_bias.present(), " bias") + word(combines, " combined") +
           word(accumulates && allows_atomics, " atomics");
}

} // namespace cw::moe

CW_DEFINE_OPERATION(moe_gemm, allow_atomics, cw::moe::describe, cw::moe::fill_table)
