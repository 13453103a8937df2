// cw_weight_only_gemm: checks the arguments.
#include "dispatch/operation.hpp"
#include "ops/quant/weight_only_gemm/problem.hpp"
#include "ops/quant/weights/problem.hpp"

namespace cw::quant {
namespace {

// These keep the tiles within a schedule's 32-bit counts.
constexpr int64_t most_rows = int64_t{1} << 34;
constexpr int64_t most_in_a_matrix = int64_t{1} << 39;

OutputMatrix as_output(const Argument& argument) {
    return OutputMatrix::make({argument.data(), argument.dtype()}, 0, argument.stride(-2), argument.stride(-1));
}

WeightOnlyProblem describe_weight_only(const cw_weight_only_gemm_args& args, const Checks& checks) {
    const Argument packed = checks.input("packed", args.packed);
    const PackedWeights weights = checked_weights(args.descriptor, packed);
    const Argument a =
        checks.input("a", args.a).type(args.descriptor.dtype).rank(2).axis_size(1, weights.k, "the descriptor's k");
    const int64_t m = a.size(0);
    const Argument d = checks.output("d", args.d).types(floating_types).sizes({m, weights.n});
    const Argument bias = checks.optional_input("bias", args.bias).types(floating_types).rank(0, 2).broadcasts_to(d);
    check_activation(args.activation);
    check_limit("m", m, most_rows);
    check_limit("m times n", m * weights.n, most_in_a_matrix);
    return {{a.data(), a.dtype(), m, weights.k, 0, a.stride(0), a.stride(1)},
            weights,
            {as_output(d), {}, as_output(bias), m, weights.n, 1, 0, args.activation}};
}

void fill_weight_only_table(Table<WeightOnlyProblem>& table) {
    if constexpr (built_for<Hopper>) add_wgmma_instances(table);
    add_stream_instances(table);
    add_tiled_instances(table);
}

} // namespace

std::string WeightOnlyProblem::summary() const { return summary_of(weights) + formatted(" m=%" PRId64, a.outer); }

} // namespace cw::quant

CW_DEFINE_OPERATION(weight_only_gemm, activation, cw::quant::describe_weight_only, cw::quant::fill_weight_only_table)
