// Turns products into a table's instances. The table's Problem has `Arguments`, and a `plan` beside it.
#pragma once

#include "dispatch/product/planner.hpp"
#include "tile/product/stream_kernel.hpp"
#include "tile/product/tiled_kernel.hpp"

namespace cw {

template <class Product>
struct WgmmaKernel;

template <class Kernel, class Arguments>
void launch_erased(const Queue& queue, const void* arguments, int64_t blocks, int pair) {
    Kernel::launch(queue, *static_cast<const Arguments*>(arguments), blocks, pair);
}

template <class Kernel, class Tile, class Pair>
KernelProfile profile_of(Access access, int cluster, int steps_a_stage, int steps_in_flight, bool on_matrix_cores) {
    using A = typename Pair::A;
    using B = typename Pair::B;
    constexpr int bytes = sizeof(typename A::Type);
    return {.targets = Kernel::Arch::targets,
            .shared_bytes = shared_bytes_of<Kernel>,
            .a = OperandProfile::of<A>(),
            .b = OperandProfile::of<B>(),
            .access = access,
            .flops = !on_matrix_cores || bytes == 4 ? &Rates::f32_flops
                     : bytes == 2                   ? &Rates::matrix_flops
                                                    : &Rates::byte_matrix_flops,
            .m = cluster * Tile::m,
            .n = Tile::n,
            .k = steps_a_stage * step_bytes / bytes,
            .cluster = cluster,
            .resident = Tile::resident,
            .steps_in_flight = steps_in_flight,
            .efficiency = Tile::efficiency,
            .pause = steps_a_stage * B::unpacking_time};
}

// A kernel is compiled only if the build has one of its targets.
template <class Arguments, class Product, class Pair, class... Atoms>
void add_tiled_kernels([[maybe_unused]] std::vector<ProductKernel>& kernels, OneOf<Atoms...> /*atoms*/) {
    using Tile = typename Product::Tile;
    const auto add = [&]<class Atom>(Atom) {
        if constexpr (built_for<typename Atom::Arch>) {
            using A = typename Pair::A;
            using B = typename Pair::B;
            using Final = typename Product::Final;
            using Kernel = std::conditional_t<Streams<Tile>, StreamKernel<Tile, Atom, B, Final>,
                                              TiledKernel<Tile, Atom, A, B, typename Product::Schedule, Final>>;
            kernels.push_back(
                {profile_of<Kernel, Tile, Pair>(Pair::A::access, 1, 1, Tile::steps_in_flight, Atom::on_matrix_cores),
                 launch_erased<Kernel, Arguments>, 0});
        }
    };
    (add(Atoms{}), ...);
}

template <class Arguments, class Product, class... Pairs>
void add_kernels(std::vector<ProductKernel>& kernels, OneOf<Pairs...> /*pairs*/) {
    using Tile = typename Product::Tile;
    if constexpr (requires { typename Tile::Unit; }) {
        (add_tiled_kernels<Arguments, Product, Pairs>(
             kernels, decltype(Tile::Unit::template atoms<typename Pairs::A::Type, typename Pairs::B::Type>()){}),
         ...);
    } else if constexpr (built_for<typename Tile::Arch>) {
        using Kernel = WgmmaKernel<Product>;
        int pair = 0;
        (kernels.push_back({profile_of<Kernel, Tile, Pairs>(Access::tma, Tile::cluster, Tile::steps_a_stage,
                                                            Kernel::stages - 1, true),
                            launch_erased<Kernel, Arguments>, pair++}),
         ...);
    }
}

template <class Problem>
void add_instances(Table<Problem>& table, const std::string& name, const std::vector<ProductKernel>& kernels,
                   std::initializer_list<Split> splits) {
    constexpr const char* suffixes[] = {"", "_splitk", "_streamk", "_atomic", "_balanced"};
    const auto rows = targets_by_shared_bytes(kernels);
    for (const Split split : splits) {
        const auto assess = [=](const Device& device, const Problem& problem) {
            Planner<typename Problem::Arguments> planner(device, kernels, split, nullptr, nullptr);
            const char* refusal = plan(planner, problem);
            return refusal != nullptr ? Offer::refuse(refusal) : planner.offer();
        };
        const auto launch = [=](const Queue& queue, const Problem& problem, void* workspace) {
            Planner<typename Problem::Arguments> planner(queue.device, kernels, split, &queue, workspace);
            if (const char* refusal = plan(planner, problem)) fail(CW_INTERNAL_ERROR, "a plan changed: %s", refusal);
        };
        for (const auto& [shared_bytes, targets] : rows)
            table.add({name + suffixes[static_cast<int>(split)], targets, shared_bytes, assess, launch});
    }
}

// An instance for each split. They share their kernels, and run the first that takes the chip and the types.
template <class... Products, class Problem>
void add_product(Table<Problem>& table, const std::string& name, std::initializer_list<Split> splits) {
    std::vector<ProductKernel> kernels;
    (add_kernels<typename Problem::Arguments, Products>(kernels, typename Products::Pairs{}), ...);
    add_instances(table, name, kernels, splits);
}

} // namespace cw
