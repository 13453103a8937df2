// One phase of an AMD main loop: a group's products, with accesses to memory among them.
#pragma once

#include "tile/atoms/register_tile.hpp"
#include "tile/product/schedule.hpp"
#include "tile/product/tiles.hpp"

namespace cw {

// Deals `Pieces` accesses evenly among products [First, Last), and holds AMD's scheduler to that order. The last
// `Clear` products are left clear, to cover the latency of the last access. Interwave, the accesses all come
// first, and the products then run unbroken while the other wave makes its own.
template <int Pieces, int First, int Last, Overlap Cover, int Clear = divide_up(Last - First, 4), class Access,
          class WaveSums, class Operands>
CW_DEVICE void interleave(const Access& access, WaveSums& sums, const Operands& operands, bool boosted = false) {
    constexpr int dealt = Cover == Overlap::intrawave ? Last - First - Clear : 0;
    CW_UNROLL
    for (int piece = 0; piece < Pieces; ++piece) {
        access(piece);
        sums.add_product(operands.a, operands.b, First + dealt * piece / Pieces, First + dealt * (piece + 1) / Pieces,
                         boosted);
        schedule_fence();
    }
    if constexpr (Cover == Overlap::interwave) set_wave_priority<1>();
    sums.add_product(operands.a, operands.b, First + dealt, Last, boosted);
    if constexpr (Cover == Overlap::interwave) set_wave_priority<0>();
    schedule_fence();
}

template <class SliceA, class SliceB>
struct Slices {
    SliceA a;
    SliceB b;
};

// A whole group's phase, which also finds both sources' slices for a later turn. That is some dozens of scalar
// instructions, which in one lump would let MFMA run dry.
template <int Pieces, Overlap Cover, class Shape, class Access, class SourceA, class SourceB>
CW_DEVICE auto interleave_and_slice(const Access& access, typename Shape::WaveSums& sums,
                                    const typename Shape::Operands& operands, const SourceA& a, const SourceB& b,
                                    const Steps& steps, int turn, bool boosted = false) {
    constexpr int products = Shape::WaveSums::instructions;
    constexpr bool spreads = all_have<typename Shape::Arch, feature::mfma> && Cover == Overlap::intrawave;
    constexpr int share = spreads ? smaller(products / 8, 2) : 0;
    constexpr int first = products - 3 * share;
    const auto multiply = [&](int part) CW_INLINE_LAMBDA {
        sums.add_product(operands.a, operands.b, first + part * share, first + (part + 1) * share, boosted);
        if constexpr (share > 0) schedule_fence();
    };
    interleave<Pieces, 0, first, Cover, share == 0 ? divide_up(products, 4) : 0>(access, sums, operands, boosted);
    const int step = steps[turn];
    multiply(0);
    const auto next_a = a.slice(step);
    multiply(1);
    const auto next_b = b.slice(step);
    multiply(2);
    return Slices<decltype(next_a), decltype(next_b)>{next_a, next_b};
}

} // namespace cw
