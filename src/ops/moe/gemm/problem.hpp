#pragma once

#include "dispatch/product/planner.hpp"
#include "ops/moe/gemm/operands.hpp"
#include "tile/product/block_scaled_operand.hpp"
#include "tile/product/widened_operand.hpp"

namespace cw::moe {

struct GemmProblem {
    using Arguments = ProductArguments<InputRows, ExpertWeights, GroupSchedule, TermEpilogue>;

    SortedList list;
    InputRows a;
    ExpertWeights weights;
    TermEpilogue epilogue;
    int64_t* bad;
    bool combines; // d has a row a token
    bool accumulates;
    bool allows_atomics;

    [[nodiscard]] bool empty() const {
        return list.tokens == 0 || epilogue.columns == 0 || (list.top_k == 0 && !combines);
    }
    [[nodiscard]] std::string summary() const;
};

// Where d has a row a token, its terms come together through the workspace, by a second launch. With split-K a term
// comes in parts, and with atomics there is no second launch.
const char* plan(Planner<GemmProblem::Arguments>& planner, const GemmProblem& problem);

template <class Tile, class Rows, class Weights>
using Grouped = Product<Tile, Rows, Weights, GroupSchedule, TermEpilogue>;

template <class Tile>
using SixteenBit = Grouped<Tile, Each<ListedRows, BFloat16, Half>,
                           OneOf<Experts<BFloat16, Major::k>, Experts<BFloat16, Major::outer>, Experts<Half, Major::k>,
                                 Experts<Half, Major::outer>>>;

template <class Tile, class T>
using Promoted = Grouped<Tile, OneOf<PromotedOperand<ListedRows<T>, InputRows, scaling::none | scaling::steps>>,
                         OneOf<PromotedOperand<Experts<T, Major::k>, ExpertWeights, scaling::none | scaling::tiles>>>;

template <class Tile, int Bits = 0>
using Widening = Grouped<Tile, Each<ListedRows, BFloat16, Half>, Widened<ExpertWeights, Bits>>;

void add_coded_wgmma_instances(Table<GemmProblem>& table);
void add_coded_instances(Table<GemmProblem>& table);
void add_wgmma_instances(Table<GemmProblem>& table);
void add_tiled_instances(Table<GemmProblem>& table);

} // namespace cw::moe
