// Architecture traits. A kernel names one, and is compiled for its targets alone.
#pragma once

#include "platform/chips/target.hpp"

namespace cw {

template <TargetSet Targets, int SharedKibibytes>
struct Architecture {
    static_assert((Targets & target::wave32) == 0 || (Targets & target::wave64) == 0, "a trait has one wave size");

    static constexpr TargetSet targets = Targets;
    static constexpr int wave_size = (Targets & target::wave64) != 0 ? 64 : 32;
    // The most on any of its chips. A row that needs more than some have says so; see Table::add.
    static constexpr int shared_bytes = SharedKibibytes * 1024;
    static constexpr bool has_async_copy = (Targets & ~target::nvidia) == 0;
};

// For kernels with no matrix instruction.
template <int Size>
struct Wave : Architecture<Size == 64 ? target::wave64 : target::wave32, 64> {};

struct Cdna : Architecture<target::gfx90a | target::gfx942, 64> {};
struct Cdna2 : Architecture<target::gfx90a, 64> {}; // the two differ in their 8-bit instructions
struct Cdna3 : Architecture<target::gfx942, 64> {};
struct Rdna3 : Architecture<target::gfx1100, 64> {};
struct Ampere : Architecture<target::nvidia, 163> {}; // and everything since
struct Ada : Architecture<target::sm89, 99> {};
struct Hopper : Architecture<target::sm90a, 227> {};

// For kernels that never work across lanes, and so need only one copy.
struct AnyChip {
    static constexpr TargetSet targets = target::all;
    static constexpr int wave_size = 64; // so that blocks are whole waves everywhere
    static constexpr int shared_bytes = 64 * 1024;
};

} // namespace cw
