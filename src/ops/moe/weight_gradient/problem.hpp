#pragma once

#include "dispatch/product/planner.hpp"
#include "ops/moe/sorted_list.hpp"
#include "tile/product/dense_operand.hpp"

namespace cw::moe {

// [token][slot][column], with strides in elements.
struct PairRows {
    OutputMatrix matrix;
    int columns;
    bool is_scaled; // by the list's weights
};

// The result is rows^T columns for each expert. It is row-major if it is contiguous either way.
struct WeightGradientProblem {
    using Arguments = ProductArguments<MatrixView, MatrixView, RaggedSchedule>;

    SortedList list;
    PairRows rows;
    PairRows columns;
    Epilogue epilogue;
    int64_t* bad;

    [[nodiscard]] bool empty() const { return list.experts == 0 || rows.columns == 0 || columns.columns == 0; }
    [[nodiscard]] std::string summary() const;
};

// Both operands are copied into the list's order, with each expert's rows padded by zeros to whole steps. An expert is
// then a batch of the shared product, with a range of k of its own.
const char* plan(Planner<WeightGradientProblem::Arguments>& planner, const WeightGradientProblem& problem);

template <class Tile, class Operands>
using Ragged = Product<Tile, Operands, Operands, RaggedSchedule>;

template <class Tile>
using RaggedSixteenBit = Ragged<Tile, OneOf<DenseOperand<BFloat16, Major::outer>, DenseOperand<Half, Major::outer>>>;

void add_wgmma_instances(Table<WeightGradientProblem>& table);
void add_tiled_instances(Table<WeightGradientProblem>& table);

} // namespace cw::moe
