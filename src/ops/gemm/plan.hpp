// What one instance would do with one problem: which operands it packs, how it deals the tiles, what that costs.
#pragma once

#include "dispatch/product_plan.hpp"
#include "ops/gemm/problem.hpp"
#include "tile/product/pack_job.hpp"
#include "tile/product/partial_slots.hpp"

namespace cw::gemm {

// How a kernel reads its operands.
enum class Access : uint8_t {
    elements, // anything
    chunks,   // aligned lines of whole chunks, with 32-bit offsets
    boxes,    // aligned lines, through the copy engine
};

enum class Inputs : uint8_t { sixteen_bit, f32, any };

struct KernelProfile {
    TileProfile tile;
    Inputs inputs;
    Access access;
    bool on_matrix_cores = true;
    bool takes_outer_major_a = true; // kernels for few rows do not: packing so small an A costs little
};

struct PlannedOperand {
    MatrixView view;
    Major major = Major::k;
    PackJob pack; // of no batches, if the operand is read where it is
    size_t pack_offset = 0;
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

// A table row for a Tiling, which has `Arch`, `shared_bytes`, `profile` and `multiply`.
template <class Tiling, Split How>
struct Row {
    using Arch = typename Tiling::Arch;
    static constexpr int shared_bytes = Tiling::shared_bytes;

    static Offer assess(const Device& device, const Problem& problem) {
        return make_plan(device, problem, Tiling::profile(device), How).offer;
    }
    static void launch(const Queue& queue, const Problem& problem, void* workspace) {
        execute(queue, problem, Tiling::profile(queue.device), How, workspace, Tiling::multiply);
    }
};

// The splits share their tiling's kernels.
template <class Tiling, Split... Splits>
void add_rows(Table<Problem>& table, const std::string& name) {
    table.add<Row<Tiling, Split::none>>(name);
    (table.add<Row<Tiling, Splits>>(name + (Splits == Split::split_k ? "_splitk" : "_streamk")), ...);
}

} // namespace cw::gemm
