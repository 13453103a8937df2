// What one instance would do with one problem: which operands it packs, how it deals the tiles, what that costs.
#pragma once

#include "dispatch/operand_plan.hpp"
#include "dispatch/product_rows.hpp"
#include "ops/gemm/problem.hpp"
#include "tile/product/partial_slots.hpp"

namespace cw::gemm {

enum class Inputs : uint8_t { sixteen_bit, f32, any };

struct KernelProfile {
    TileProfile tile;
    Inputs inputs;
    Access access;
    bool on_matrix_cores = true;
    bool takes_outer_major_a = true; // kernels for few rows do not: packing so small an A costs little
};

struct Plan {
    Offer offer;
    PlannedOperand a;
    PlannedOperand b;
    TilePlan tiles;
    Partials partials;
    size_t partials_offset = 0;
};

Plan make_plan(const Device& device, const Problem& problem, const KernelProfile& kernel, Split split);

// Packs what needs it, calls `multiply` with operands that the kernel can read, and sums any split tiles.
using Multiply = void (*)(const Queue& queue, const Problem& problem, const Plan& plan);
void execute(const Queue& queue, const Problem& problem, const KernelProfile& kernel, Split split, void* workspace,
             Multiply multiply);

template <class Tiling, Split How>
using Row = ProductRow<Tiling, How>;

} // namespace cw::gemm
