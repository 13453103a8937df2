// The scaled GEMM's problem, and what one instance would do with it. See dispatch/product_rows.hpp.
#pragma once

#include "dispatch/operand_plan.hpp"
#include "dispatch/product_rows.hpp"
#include "ops/quant/scaled_epilogue.hpp"
#include "platform/numbers/float8.hpp"
#include "tile/product/partial_slots.hpp"

namespace cw::quant {

struct ScaledProblem {
    cw_dtype a_dtype;
    cw_dtype b_dtype;
    MatrixView a; // outer is m
    MatrixView b; // outer is n
    ScaledEpilogue epilogue;

    [[nodiscard]] bool empty() const { return a.outer == 0 || b.outer == 0; }
    [[nodiscard]] std::string summary() const;
};

// What multiplies the inputs.
enum class Unit : uint8_t { byte_matrix, bf16_matrix, fma };

struct ScaledProfile {
    TileProfile tile;
    Access access;
    Unit unit;
    bool (*takes)(cw_dtype a, cw_dtype b);
};

struct ScaledPlan {
    Offer offer;
    PlannedOperand a;
    PlannedOperand b;
    TilePlan tiles;
    Partials partials;
    size_t partials_offset = 0;
};

ScaledPlan make_plan(const Device& device, const ScaledProblem& problem, const ScaledProfile& kernel, Split split);

void execute(const Queue& queue, const ScaledProblem& problem, const ScaledProfile& kernel, Split split,
             void* workspace, void (*multiply)(const Queue&, const ScaledProblem&, const ScaledPlan&));

void add_scaled_wgmma_instances(Table<ScaledProblem>& table);
void add_scaled_native_instances(Table<ScaledProblem>& table);
void add_scaled_fallback_instances(Table<ScaledProblem>& table);

} // namespace cw::quant
