// A product's tile: the unit that multiplies, how a block's waves share the work, and what the planner may expect of
// it.
#pragma once

#include "tile/atoms/byte_atoms.hpp"
#include "tile/one_of.hpp"
#include "tile/product/operand.hpp"

namespace cw {

// A unit gives the atoms that multiply two types: none, or one for each class of chips.
template <int Size = 16>
struct Mfma {
    template <class A, class B>
    static auto atoms() {
        if constexpr (sizeof(A) == 4) {
            return OneOf<MfmaAtom<A, Size>>{};
        } else if constexpr (sizeof(A) == 2) {
            return OneOf<MfmaAtom<A, Size>, DeepMfmaAtom<A, Size>>{};
        } else if constexpr (std::is_same_v<A, int8_t>) {
            return OneOf<ByteMfmaAtom<Cdna2, uint32_t, A>, ByteMfmaAtom<Cdna3, Words2, A>,
                         ByteMfmaAtom<Cdna4, Words4, A>>{};
        } else if constexpr (std::is_same_v<A, E4M3Fnuz> || std::is_same_v<A, E5M2Fnuz>) {
            return OneOf<ByteMfmaAtom<Cdna3, Words2, A, B, Size>>{};
        } else {
            // In 16 x 16 the deep form would take a whole step at once. Tiles of that size are bound by memory anyway.
            return OneOf<ByteMfmaAtom<Cdna4, std::conditional_t<Size == 32, Words8, Words2>, A, B, Size>>{};
        }
    }
};

struct Wmma {
    template <class A, class B>
    static auto atoms() {
        if constexpr (sizeof(A) == 2) {
            return OneOf<WmmaAtom<A>, CompactWmmaAtom<A>>{};
        } else if constexpr (std::is_same_v<A, int8_t>) {
            return OneOf<ByteWmmaAtom<A>, CompactByteWmmaAtom<A>>{};
        } else {
            return OneOf<CompactByteWmmaAtom<A, B>>{};
        }
    }
};

struct Mma {
    template <class A, class B>
    static OneOf<std::conditional_t<sizeof(A) == 1, ByteMmaAtom<A, B>, MmaAtom<A>>> atoms();
};

// The instructions that apply the scales of ScaledCodes themselves.
struct ScaledMfma {
    template <class A, class B>
    static OneOf<ScaledMfmaAtom<A>> atoms();
};

struct ScaledMmaUnit {
    template <class A, class B>
    static OneOf<ScaledMmaAtom<A>> atoms();
};

template <int WaveSize>
struct Fma {
    template <class A, class B>
    static OneOf<std::conditional_t<std::is_integral_v<A>, IntegerFmaAtom<WaveSize>, FmaAtom<WaveSize>>> atoms();
};

// What covers a wave's accesses: its own products, or those of another wave on the same SIMD.
enum class Overlap : uint8_t { intrawave, interwave };

// A tile derives from this, adds `efficiency`, its main loop's share of the unit's peak, and changes what it needs to.
template <class UnitType, int M, int N, int WaveRows, int WaveColumns>
struct Tile {
    using Unit = UnitType;
    static constexpr int m = M, n = N, wave_rows = WaveRows, wave_columns = WaveColumns;
    static constexpr int resident = 1; // blocks that share a compute unit
    // From global memory. One is enough where a step's products outlast the latency.
    static constexpr int steps_in_flight = 1;
    static constexpr Overlap overlap = Overlap::intrawave;
};

// Hopper's. Blocks of a cluster lie one below the other and share B: each fetches its part and multicasts it, which
// takes a third off the traffic from L2.
template <int M, int N, int EfficiencyPercent, int Cluster = 1>
struct WgmmaTile {
    using Arch = Hopper;
    static constexpr int m = M, n = N, cluster = Cluster;
    static constexpr double efficiency = EfficiencyPercent / 100.0;
    static constexpr int resident = 1;
    static constexpr int steps_a_stage = 1;
};

// The tiles that products use unless they have a reason of their own.

// Two waves a SIMD, so that one multiplies while the other is at a barrier. One wave would need every accumulation
// register for its sums, and clang 22 then spills them.
struct MfmaLarge : Tile<Mfma<32>, 256, 256, 2, 4> {
    static constexpr double efficiency = 0.8;
};

struct MfmaMedium : Tile<Mfma<>, 128, 128, 2, 2> {
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.68;
};

// Bound by memory: two steps of four blocks keep 64 KiB of B in flight on each compute unit.
struct MfmaFewRows : Tile<Mfma<>, 32, 64, 1, 4> {
    static constexpr int resident = 4, steps_in_flight = 2;
    static constexpr double efficiency = 0.35;
};

// RDNA has no accumulation registers, and RDNA 3 holds its operands twice over, so a wave's tile stays small.
struct WmmaMedium : Tile<Wmma, 128, 128, 2, 4> {
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.7;
};

struct WmmaFewRows : Tile<Wmma, 16, 64, 1, 4> {
    static constexpr int resident = 6, steps_in_flight = 2;
    static constexpr double efficiency = 0.3;
};

struct MmaMedium : Tile<Mma, 128, 128, 2, 2> {
    static constexpr int resident = 2, steps_in_flight = 2;
    static constexpr double efficiency = 0.85;
};

// Half the sums a lane, for a product that needs the registers.
struct MmaEightWaves : Tile<Mma, 128, 128, 2, 4> {
    static constexpr int steps_in_flight = 2;
    static constexpr double efficiency = 0.8;
};

struct MmaFewRows : Tile<Mma, 32, 64, 1, 4> {
    static constexpr int resident = 4, steps_in_flight = 3;
    static constexpr double efficiency = 0.35;
};

// For operands that are read an element at a time, which takes most of the time.
template <class Unit, int WaveColumns, int EfficiencyPercent, int Resident = 2>
struct SmallTile : Tile<Unit, 64, 64, 2, WaveColumns> {
    static constexpr int resident = Resident;
    static constexpr double efficiency = EfficiencyPercent / 100.0;
};

template <int WaveSize, int EfficiencyPercent, int Resident = 1>
using FmaSmall = SmallTile<Fma<WaveSize>, 128 / WaveSize, EfficiencyPercent, Resident>;

} // namespace cw
