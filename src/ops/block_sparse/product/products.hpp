#pragma once

#include "dispatch/product/instances.hpp"
#include "ops/block_sparse/product/problem.hpp"
#include "ops/block_sparse/product/tiled_task.hpp"

namespace cw::block_sparse {

template <class Unit, int M, int N, int WaveRows, int WaveColumns, int Resident, int EfficiencyPercent,
          int StepsInFlight = 1>
struct RowTile : Tile<Unit, M, N, WaveRows, WaveColumns> {
    static constexpr int resident = Resident, steps_in_flight = StepsInFlight;
    static constexpr double efficiency = EfficiencyPercent / 100.0;
};

template <class Tile, class A, class B>
using OfBlocks = Product<Tile, A, B, BlockRowSchedule, BlockEpilogue>;

template <class Tile, class... Types>
using RowMajorB = OfBlocks<Tile, OneOf<Blocks<Types, Major::k>...>, OneOf<Blocks<Types, Major::outer>...>>;
template <class Tile, class... Types>
using Aligned = OfBlocks<Tile, OneOf<Blocks<Types, Major::k>...>,
                         OneOf<Blocks<Types, Major::k>..., Blocks<Types, Major::outer>...>>;
template <class Tile, class... Types>
using Strided = OfBlocks<Tile, OneOf<StridedBlocks<Types, Major::k>...>, OneOf<StridedBlocks<Types, Major::outer>...>>;

template <class Tile>
using SixteenBit = Aligned<Tile, BFloat16, Half>;

template <class Product>
void add(Table<Problem>& table, const char* name) {
    add_product<Product>(table, name, {Split::none, Split::balanced});
}

} // namespace cw::block_sparse
