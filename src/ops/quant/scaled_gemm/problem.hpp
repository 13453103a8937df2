#pragma once

#include "dispatch/product/planner.hpp"
#include "tile/product/block_scaled_operand.hpp"
#include "tile/product/dense_operand.hpp"
#include "tile/product/scaled_epilogue.hpp"

namespace cw::quant {

struct ScaledProblem {
    using Arguments = ProductArguments<CodedView, CodedView, TileSchedule, ScaledEpilogue>;

    CodedView a; // outer is m
    CodedView b; // outer is n
    ScaledEpilogue epilogue;

    [[nodiscard]] bool empty() const { return a.outer == 0 || b.outer == 0; }
    [[nodiscard]] std::string summary() const;
};

const char* plan(Planner<ScaledProblem::Arguments>& planner, const ScaledProblem& problem);

template <class Tile, class OperandsA, class OperandsB = OperandsA>
using Scaled = Product<Tile, OperandsA, OperandsB, TileSchedule, ScaledEpilogue>;

template <class Tile, class T>
using Promoted = Scaled<Tile, OneOf<PromotedOperand<DenseOperand<T>, CodedView, scaling::steps>>,
                        OneOf<PromotedOperand<DenseOperand<T>, CodedView, scaling::tiles>>>;

void add_wgmma_instances(Table<ScaledProblem>& table);
void add_tiled_instances(Table<ScaledProblem>& table);
void add_coded_wgmma_instances(Table<ScaledProblem>& table);
void add_coded_instances(Table<ScaledProblem>& table);

} // namespace cw::quant
