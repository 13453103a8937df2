// Table rows for tiled products.
//
// A Tiling has `Arch`, `shared_bytes`, `profile(device)` and `multiply`. Beside its Problem a family declares
// `make_plan(device, problem, profile, split)`, whose result has an `offer`, and
// `execute(queue, problem, profile, split, workspace, multiply)`.
#pragma once

#include "dispatch/product_plan.hpp"
#include "dispatch/table.hpp"

namespace cw {

template <class Tiling, Split How>
struct ProductRow {
    using Arch = typename Tiling::Arch;
    static constexpr int shared_bytes = Tiling::shared_bytes;

    template <class Problem>
    static Offer assess(const Device& device, const Problem& problem) {
        return make_plan(device, problem, Tiling::profile(device), How).offer;
    }
    template <class Problem>
    static void launch(const Queue& queue, const Problem& problem, void* workspace) {
        execute(queue, problem, Tiling::profile(queue.device), How, workspace, Tiling::multiply);
    }
};

// The splits share their tiling's kernels.
template <class Tiling, Split... Splits, class Problem>
void add_rows(Table<Problem>& table, const std::string& name) {
    table.template add<ProductRow<Tiling, Split::none>>(name);
    (table.template add<ProductRow<Tiling, Splits>>(name + (Splits == Split::split_k ? "_splitk" : "_streamk")), ...);
}

// A compute unit's rate on 8-bit inputs, which on gfx90a and gfx1100 is no more than on 16-bit ones.
inline double byte_matrix_flops(const Device& device) {
    return rates_of(device).byte_matrix_flops;
}

// Of a TiledKernel around this main loop.
template <class Loop>
TileProfile profile_of_loop(const Device& device, int resident, int shared_bytes, double efficiency) {
    using Shape = typename Loop::Shape;
    // Hopper's rate is wgmma's, which mma.sync cannot reach.
    const bool is_mma_on_hopper = Shape::Atom::on_matrix_cores && device.has(feature::wgmma);
    return {.m = Shape::m,
            .n = Shape::n,
            .k = Shape::k,
            .resident = std::min(resident, device.unit_shared_bytes() / shared_bytes),
            .steps_in_flight = Loop::steps_in_flight,
            .efficiency = efficiency * (is_mma_on_hopper ? 0.65 : 1)};
}

} // namespace cw
