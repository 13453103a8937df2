// The weight-only GEMM's problem, and what one instance would do with it. See dispatch/product_rows.hpp.
#pragma once

#include "dispatch/operand_plan.hpp"
#include "dispatch/product_rows.hpp"
#include "ops/quant/packed_weights.hpp"
#include "tile/product/partial_slots.hpp"

namespace cw::quant {

struct WeightOnlyProblem {
    MatrixView a; // outer is m
    PackedWeights weights;
    Epilogue epilogue;

    [[nodiscard]] bool empty() const { return a.outer == 0 || weights.n == 0; }
    [[nodiscard]] std::string summary() const;
};

struct WeightOnlyProfile {
    TileProfile tile;
    Access access; // to the activations; `elements` is the FMA kernel, which also follows the weights' order itself
};

struct WeightOnlyPlan {
    Offer offer;
    PlannedOperand a;
    bool reorders_a; // into the weights' order, at `a.pack_offset`
    TilePlan tiles;
    Partials partials;
    size_t partials_offset = 0;
};

// Fails if the weights were packed for another kind of chip.
WeightOnlyPlan make_plan(const Device& device, const WeightOnlyProblem& problem, const WeightOnlyProfile& kernel,
                         Split split);

void execute(const Queue& queue, const WeightOnlyProblem& problem, const WeightOnlyProfile& kernel, Split split,
             void* workspace, void (*multiply)(const Queue&, const WeightOnlyProblem&, const WeightOnlyPlan&));

void add_weight_only_wgmma_instances(Table<WeightOnlyProblem>& table);
void add_weight_only_tiled_instances(Table<WeightOnlyProblem>& table);
void add_weight_only_general_instances(Table<WeightOnlyProblem>& table);

} // namespace cw::quant
