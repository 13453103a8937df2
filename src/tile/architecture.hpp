// Architecture traits. A kernel names one, and is compiled for its targets alone. They are sets of chips that have
// something in common, so a new record joins the right ones by itself.
#pragma once

#include <algorithm>

#include "platform/chips/chips.hpp"

namespace cw {

constexpr int portable_shared_bytes = 64 * 1024; // what every chip has

constexpr TargetSet small_shared_targets =
    targets_where([](const Chip& chip) { return chip.shared_kibibytes * 1024 == portable_shared_bytes; });
constexpr TargetSet large_shared_targets =
    targets_where([](const Chip& chip) { return chip.shared_kibibytes * 1024 > portable_shared_bytes; });

constexpr int most_shared_bytes(TargetSet targets) {
    int most = 0;
    for (; targets != 0; targets &= targets - 1) most = std::max(most, chip_of(targets).shared_kibibytes * 1024);
    return most;
}

// `SharedBytes` is the most that its kernels may use. A row that needs more than some chips have says so: see Table.
template <TargetSet Targets, int SharedBytes = most_shared_bytes(Targets)>
struct Architecture {
    static_assert((Targets & wave32_targets) == 0 || (Targets & wave64_targets) == 0, "a trait has one wave size");

    static constexpr TargetSet targets = Targets;
    static constexpr int wave_size = (Targets & wave64_targets) != 0 ? 64 : 32;
    static constexpr int shared_bytes = SharedBytes;
};

// Whether every chip of a trait has these features.
template <class Arch, Features Wanted>
constexpr bool all_have = (Arch::targets & having<Wanted>) == Arch::targets;

// For kernels with no matrix instruction.
template <int Size, Features Wanted = 0>
struct Wave : Architecture<(Size == 64 ? wave64_targets : wave32_targets) & having<Wanted>, portable_shared_bytes> {};
struct SmallSharedWave32 : Architecture<wave32_targets & small_shared_targets> {};

// By their matrix instructions, each named for the first chip that had them.
struct Cdna : Architecture<having<feature::mfma>> {};
struct Cdna2And3 : Architecture<having<feature::shallow_mfma>> {};
struct Cdna2 : Architecture<having<feature::int8_mfma>> {};
struct Cdna3 : Architecture<having<feature::byte_mfma>> {};
struct Cdna4 : Architecture<having<feature::deep_mfma>> {};
struct Rdna3 : Architecture<having<feature::doubled_wmma>> {};
struct Rdna4 : Architecture<having<feature::compact_wmma>> {};
struct Ampere : Architecture<having<feature::mma>> {};
struct Ada : Architecture<having<feature::fp8_mma>> {};
struct ScaledMma : Architecture<having<feature::scaled_mma>> {};
struct Hopper : Architecture<having<feature::wgmma>> {};

// For kernels that never work across lanes, and so need only one copy for both wave sizes.
template <TargetSet Targets, int SharedBytes = most_shared_bytes(Targets)>
struct AnyWave {
    static constexpr TargetSet targets = Targets;
    static constexpr int wave_size = 64; // so that blocks are whole waves everywhere
    static constexpr int shared_bytes = SharedBytes;
};

struct AnyChip : AnyWave<all_targets, portable_shared_bytes> {};

} // namespace cw
