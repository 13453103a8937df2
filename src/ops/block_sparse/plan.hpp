// What one tiled instance would do with one product: whether it can read it, how it deals the tiles, what that costs.
#pragma once

#include "dispatch/operand_plan.hpp"
#include "ops/block_sparse/walk.hpp"

namespace cw::block_sparse {

// A block's k is cut into strips of this depth, and a step of a main loop takes them from as many blocks as it needs.
constexpr int strip_depth = 16;

struct KernelProfile {
    TileProfile tile;
    Access access;
    bool takes_f32; // and nothing else
    bool takes_k_major_b = true;
};

struct Plan {
    Offer offer;
    // Their batches are blocks.
    MatrixView a{};
    MatrixView b{};
    Major b_major = Major::k;
    Walk walk;
    int64_t tiles = 0; // at most
};

// `workspace` is null until there is one.
Plan make_plan(const Device& device, const Product& product, const KernelProfile& kernel, bool balanced,
               void* workspace);

// The launches around `multiply`: the list of pieces before, and the sum of cut rows after.
using Multiply = void (*)(const Queue& queue, const Product& product, const Plan& plan);
void execute(const Queue& queue, const Product& product, const Plan& plan, Multiply multiply);

// A Tiling has `Arch`, `shared_bytes`, `profile(device)` and `multiply`.
template <class Tiling, bool Balanced>
struct Row {
    using Arch = typename Tiling::Arch;
    static constexpr int shared_bytes = Tiling::shared_bytes;

    static Offer assess(const Device& device, const Product& product) {
        return make_plan(device, product, Tiling::profile(device), Balanced, nullptr).offer;
    }
    static void launch(const Queue& queue, const Product& product, void* workspace) {
        execute(queue, product, make_plan(queue.device, product, Tiling::profile(queue.device), Balanced, workspace),
                Tiling::multiply);
    }
};

// Both walks share their tiling's kernels.
template <class Tiling>
void add_rows(Table<Product>& table, const std::string& name) {
    table.add<Row<Tiling, false>>(name);
    table.add<Row<Tiling, true>>(name + "_balanced");
}

void add_wgmma_instances(Table<Product>& table);
void add_mma_instances(Table<Product>& table);
void add_mfma_instances(Table<Product>& table);
void add_wmma_instances(Table<Product>& table);
void add_fma_instances(Table<Product>& table);

} // namespace cw::block_sparse
