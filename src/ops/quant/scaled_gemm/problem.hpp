#pragma once

#include "dispatch/product/planner.hpp"
#include "tile/product/scaled_epilogue.hpp"

namespace cw::quant {

struct ScaledProblem {
    using Arguments = ProductArguments<MatrixView, MatrixView, TileSchedule, ScaledEpilogue>;

    MatrixView a; // outer is m
    MatrixView b; // outer is n
    ScaledEpilogue epilogue;

    [[nodiscard]] bool empty() const { return a.outer == 0 || b.outer == 0; }
    [[nodiscard]] std::string summary() const;
};

inline const char* plan(Planner<ScaledProblem::Arguments>& planner, const ScaledProblem& problem) {
    ScaledProblem::Arguments arguments{problem.a, problem.b, {}, problem.epilogue};
    auto& [a, b, schedule, epilogue] = arguments;
    if (const char* refusal = planner.choose_types(a.format(), b.format())) return refusal;
    if (const char* refusal = planner.plan_matrices(a, b, 1, epilogue.dense, schedule)) return refusal;
    planner.multiply(arguments);
    return nullptr;
}

template <class Tile, class Operands>
using Scaled = Product<Tile, Operands, Operands, TileSchedule, ScaledEpilogue>;

void add_wgmma_instances(Table<ScaledProblem>& table);
void add_tiled_instances(Table<ScaledProblem>& table);
void add_fallback_instances(Table<ScaledProblem>& table);

} // namespace cw::quant
