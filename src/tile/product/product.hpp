// A product is a tile, two operands, a schedule and an epilogue. It has a kernel for each pair of operands that its
// tile's unit can multiply: tiled_kernel.hpp, or on Hopper hopper/wgmma_kernel.hpp.
#pragma once

#include "tile/one_of.hpp"
#include "tile/product/epilogue.hpp"
#include "tile/product/operand.hpp"
#include "tile/product/schedule.hpp"

namespace cw {

// What a planner gives a product's kernel, whichever that is.
template <class ViewA, class ViewB, class Schedule = TileSchedule, class Final = Epilogue>
struct ProductArguments {
    ViewA a; // outer is m
    ViewB b; // outer is n
    Schedule schedule;
    Final epilogue;
};

template <class OperandA, class OperandB>
struct OperandPair {
    using A = OperandA;
    using B = OperandB;
};

// Both have one type, except that the fp8 formats mix, and that codes are widened to either.
template <class A, class B>
constexpr bool operands_pair =
    B::widens ? std::is_same_v<typename A::Type, typename B::Type>
              : (A::dtypes & B::dtypes) != 0 || (A::dtypes | B::dtypes | float8_dtypes) == float8_dtypes;

template <class OperandsA, class OperandsB>
struct PairsOf;
template <class... As, class OperandsB>
struct PairsOf<OneOf<As...>, OperandsB> : Concatenation<typename PairsOf<std::type_identity<As>, OperandsB>::type...> {
};
template <class A, class... Bs>
struct PairsOf<std::type_identity<A>, OneOf<Bs...>>
    : Concatenation<std::conditional_t<operands_pair<A, Bs>, OneOf<OperandPair<A, Bs>>, OneOf<>>...> {};

// `OperandsA` and `OperandsB` are each a OneOf.
template <class TileType, class OperandsA, class OperandsB = OperandsA, class ScheduleType = TileSchedule,
          class EpilogueType = Epilogue>
struct Product {
    using Tile = TileType;
    using Pairs = typename PairsOf<OperandsA, OperandsB>::type;
    using Schedule = ScheduleType;
    using Final = EpilogueType;
};

} // namespace cw
