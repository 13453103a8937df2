// What one instance of the product would do with one problem: its launches, its workspace and its cost.
#pragma once

#include "dispatch/operand_plan.hpp"
#include "ops/moe/product.hpp"
#include "ops/moe/strips.hpp"

namespace cw::moe {

// How the terms of a token come together, where d has a row a token.
enum class Summing : uint8_t {
    ordered, // through the workspace, by a second launch
    split_k, // likewise, and a term comes in parts
    atomic,
};

struct KernelProfile {
    TileProfile tile;
    Access access;
};

// For Hopper, where a row of a tile goes: [strip][row].
struct alignas(chunk_bytes) RowAddress {
    int64_t offset; // in bytes from the terms; negative for padding
    float scale;
};

// What a main kernel is given.
struct ProductParams {
    Strips strips;
    StripSchedule schedule;
    InputRows a;
    MatrixView weight;
    MatrixView gate;
    TermEpilogue epilogue;
    EntryIndex index;
    int blocks;
    BadCount bad; // none if the launch that copies the rows has counted
};

struct Plan {
    static constexpr size_t absent = SIZE_MAX;

    Offer offer;
    ProductParams params;
    Major major = Major::k; // of the weights
    int likely_strips = 0;  // at the most
    RowAddress* addresses = nullptr;

    // In the workspace.
    size_t strips_offset = absent;
    size_t rows_offset = absent;
    size_t addresses_offset = absent;
    size_t terms_offset = absent;
    size_t index_offset = absent;
};

Plan make_plan(const Device& device, const Product& product, const KernelProfile& kernel, Summing summing);

// Makes the launches around `multiply`'s own.
using Multiply = void (*)(const Queue& queue, const Plan& plan);
void execute(const Queue& queue, const Product& product, Plan plan, void* workspace, Multiply multiply);

// A Tiling has `Arch`, `shared_bytes`, `profile(device)` and `multiply`.
template <class Tiling, Summing How>
struct Row {
    using Arch = typename Tiling::Arch;
    static constexpr int shared_bytes = Tiling::shared_bytes;

    static Offer assess(const Device& device, const Product& product) {
        return make_plan(device, product, Tiling::profile(device), How).offer;
    }
    static void launch(const Queue& queue, const Product& product, void* workspace) {
        execute(queue, product, make_plan(queue.device, product, Tiling::profile(queue.device), How), workspace,
                Tiling::multiply);
    }
};

// The ways of summing share their tiling's kernels.
template <class Tiling, Summing... Ways>
void add_rows(Table<Product>& table, const std::string& name) {
    (table.add<Row<Tiling, Ways>>(name + (Ways == Summing::split_k ? "_splitk" : "_atomic")), ...);
    table.add<Row<Tiling, Summing::ordered>>(name);
}

} // namespace cw::moe
