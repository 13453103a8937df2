// cw_weight_only_gemm: checks the arguments, and plans each instance's work.
#include "dispatch/operation.hpp"
#include "ops/quant/weight_only_plan.hpp"
#include "ops/quant/weight_problems.hpp"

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
    check_range("activation", args.activation, CW_ACTIVATION_NONE, CW_ACTIVATION_SILU);
    check_limit("m", m, most_rows);
    check_limit("m times n", m * weights.n, most_in_a_matrix);
    return {{a.data(), m, weights.k, 0, a.stride(0), a.stride(1)},
            weights,
            {as_output(d), {}, as_output(bias), m, weights.n, 1, 0, args.activation}};
}

void fill_weight_only_table(Table<WeightOnlyProblem>& table) {
    if constexpr (built_for<Hopper>) add_weight_only_wgmma_instances(table);
    add_weight_only_tiled_instances(table);
    add_weight_only_general_instances(table);
}

ProductSize size_of(const Device& device, const WeightOnlyProblem& problem, const WeightOnlyProfile& kernel) {
    const PackedWeights& weights = problem.weights;
    const Rates rates = rates_of(device);
    const auto m = static_cast<double>(problem.a.outer);
    const double rows = std::min<double>(m, kernel.tile.m);
    const double element_bytes = (2 * rows + kernel.tile.n * weights.bits / 8.0) / (rows + kernel.tile.n); // of a tile
    return {1,
            problem.a.outer,
            weights.n,
            weights.reordered ? weights.depth : weights.k,
            element_bytes,
            kernel.access == Access::elements ? rates.f32_flops : rates.matrix_flops,
            static_cast<double>(weights.order_offset) + 2 * m * static_cast<double>(weights.k + weights.n)};
}

} // namespace

std::string WeightOnlyProblem::summary() const { return summary_of(weights) + formatted(" m=%" PRId64, a.outer); }

WeightOnlyPlan make_plan(const Device& device, const WeightOnlyProblem& problem, const WeightOnlyProfile& kernel,
                         Split split) {
    const PackedWeights& weights = problem.weights;
    if (weights.layout != layout_for(device.target)) {
        fail(CW_INVALID_ARGUMENT, "descriptor.layout is %d: %s needs %d, so pack the weights again on it",
             static_cast<int>(weights.layout), device.architecture.c_str(),
             static_cast<int>(layout_for(device.target)));
    }
    const bool is_tuned = kernel.access != Access::elements;
    WeightOnlyPlan plan{{}, {problem.a}, weights.reordered && is_tuned, {}, {nullptr, kernel.tile.m, kernel.tile.n}};
    const char*& refusal = plan.offer.refusal;
    WorkspaceLayout workspace;

    TileProfile tile = kernel.tile;
    // The copy engine's ring holds half as many steps of 8-bit weights.
    if (kernel.access == Access::boxes && weights.bits == 8)
        tile.steps_in_flight = std::max(tile.steps_in_flight / 2, 1);
    // A wave unpacks and multiplies by turns, and the small tiles count on their neighbours to overlap the two.
    const double unpacking_time = (weights.bits == 4 ? 0.15 : 0.42) * tile.k / 128; // as timed on an H100
    if (tile.resident > 1) tile.pause = unpacking_time;
    plan.tiles = plan_tiles(device, tile, size_of(device, problem, kernel), split);
    refusal = plan.tiles.refusal;
    if (is_tuned && (weights.k == 0 || weights.depth == 0)) refusal = "k is 0";
    if (is_tuned && problem.a.outer >= schedule_limit) refusal = "m is 2^30 or more";
    if (refusal != nullptr) return plan;

    double cost = plan.tiles.cost;
    if (plan.reorders_a) {
        const int64_t bytes = problem.a.outer * weights.depth * 2;
        plan.a.view = {nullptr, problem.a.outer, weights.depth, 0, weights.depth, 1};
        plan.a.pack_offset = workspace.add(bytes);
        cost += launch_cost + 4 * static_cast<double>(bytes) / rates_of(device).memory_bytes;
    }
    refusal = plan.a.prepare({kernel.access, kernel.tile, 2}, 1, false, workspace);
    if (plan.reorders_a && plan.a.pack.batches != 0) refusal = "a tile of the reordered a spans 2 GiB or more";
    if (refusal != nullptr) return plan;

    plan.partials_offset = workspace.add(plan.tiles.partial_bytes);
    plan.offer = Offer::accept(cost + packing_cost(device, plan.a.pack, {}, 2), workspace.bytes());
    return plan;
}

} // namespace cw::quant

CW_DEFINE_OPERATION(weight_only_gemm, activation, cw::quant::describe_weight_only, cw::quant::fill_weight_only_table)
