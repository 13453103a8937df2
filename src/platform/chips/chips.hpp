// One record for each class of chips. The build and scripts/isa-report.py read their names here too.
#pragma once

#include <bit>
#include <iterator>

#include "platform/chips/chip.hpp"

namespace cw {

constexpr Features amd_features = feature::scalar_registers | feature::roomy_registers;
constexpr Features nvidia_features =
    feature::mma | feature::async_copy | feature::bf16_conversions | feature::f32_atomics;

constexpr Chip chips[] = {
    {.architectures = "gfx90a",
     .emulated = {"gfx90a", 110}, // one die of an MI250X
     .wave_size = 64,
     .shared_kibibytes = 64,
     .features = amd_features | feature::mfma | feature::shallow_mfma | feature::int8_mfma |
                 feature::flushes_subnormal_products,
     .rates = {1.7e6, 1.7e6, 4.3e5, 5e4, 1.2e4},
     .most_launched_threads = UINT32_MAX},
    {.architectures = "gfx940,gfx941,gfx942",
     .emulated = {"gfx942", 304}, // MI300X
     .wave_size = 64,
     .shared_kibibytes = 64,
     .features = amd_features | feature::mfma | feature::shallow_mfma | feature::byte_mfma | feature::f32_atomics |
                 feature::pair_atomics,
     .rates = {3.4e6, 6.8e6, 4.3e5, 6e4, 1.4e4},
     .chiplet_units = {38, 20}, // the second is the MI308X's
     .outer_cache_mebibytes = 256,
     .most_launched_threads = UINT32_MAX},
    {.architectures = "gfx950",
     .emulated = {"gfx950", 256}, // MI355X
     .wave_size = 64,
     .shared_kibibytes = 160,
     .features = amd_features | feature::mfma | feature::deep_mfma | feature::direct_loads |
                 feature::transposing_reads | feature::bf16_conversions | feature::f32_atomics | feature::pair_atomics,
     .rates = {7.8e6, 1.56e7, 5e5, 1.1e5, 2.5e4},
     .chiplet_units = {32, 32},
     .outer_cache_mebibytes = 256,
     .most_launched_threads = UINT32_MAX},
    {.architectures = "gfx1100,gfx1101,gfx1102,gfx1103,gfx1150,gfx1151,gfx1152,gfx1153",
     .emulated = {"gfx1100", 48}, // RX 7900 XTX
     .wave_size = 32,
     .shared_kibibytes = 64,
     .features = amd_features | feature::wmma | feature::doubled_wmma,
     .rates = {2.5e6, 2.5e6, 6.4e5, 6e4, 1.8e4},
     .blocks_of_full_shared = 2,
     .outer_cache_mebibytes = 96,
     .most_launched_threads = UINT32_MAX,
     .with_fewer_registers = "gfx1102,gfx1103,gfx1150,gfx1152,gfx1153"},
    {.architectures = "gfx1200,gfx1201",
     .emulated = {"gfx1201", 32}, // RX 9070 XT
     .wave_size = 32,
     .shared_kibibytes = 64,
     .features = amd_features | feature::wmma | feature::compact_wmma | feature::split_barriers,
     .rates = {6e6, 1.2e7, 7.6e5, 7e4, 1.8e4},
     .blocks_of_full_shared = 2,
     .outer_cache_mebibytes = 64,
     .most_launched_threads = UINT32_MAX},
    {.architectures = "gfx900,gfx902,gfx904,gfx906,gfx908,gfx909,gfx90c",
     .emulated = {"gfx908", 120}, // MI100
     .wave_size = 64,
     .shared_kibibytes = 64,
     .features = amd_features | feature::fma_only,
     .rates = {2e5, 2e5, 2e5, 4e4, 1e4},
     .most_launched_threads = UINT32_MAX},
    {.architectures = "gfx1010,gfx1011,gfx1012,gfx1013,gfx1030,gfx1031,gfx1032,gfx1033,gfx1034,gfx1035,gfx1036",
     .emulated = {"gfx1030", 40}, // RX 6900 XT
     .wave_size = 32,
     .shared_kibibytes = 64,
     .features = amd_features | feature::fma_only,
     .rates = {2e5, 2e5, 2e5, 4e4, 1e4},
     .blocks_of_full_shared = 2,
     .outer_cache_mebibytes = 128,
     .most_launched_threads = UINT32_MAX,
     .with_fewer_registers = "gfx1010,gfx1011,gfx1012,gfx1013,gfx1030,gfx1031,gfx1032,gfx1033,gfx1034,gfx1035,gfx1036"},
    {.architectures = "sm_80",
     .emulated = {"sm_80", 108}, // A100
     .wave_size = 32,
     .shared_kibibytes = 163,
     .features = nvidia_features | feature::tight_registers,
     .rates = {2.9e6, 5.8e6, 1.8e5, 5e4, 1.5e4}},
    {.architectures = "sm_86",
     .emulated = {"sm_86", 82}, // RTX 3090
     .wave_size = 32,
     .shared_kibibytes = 99,
     .features = nvidia_features | feature::tight_registers,
     .rates = {8.7e5, 3.5e6, 4.3e5, 4e4, 1e4}},
    {.architectures = "sm_89",
     .emulated = {"sm_89", 128}, // RTX 4090
     .wave_size = 32,
     .shared_kibibytes = 99,
     .features = nvidia_features | feature::fp8_mma | feature::fp8_units | feature::tight_registers,
     .rates = {1.3e6, 2.6e6, 5e5, 5e4, 7e3}},
    {.architectures = "sm_90a",
     .emulated = {"sm_90a", 132}, // H100
     .wave_size = 32,
     .shared_kibibytes = 227,
     .features = nvidia_features | feature::wgmma | feature::pair_atomics | feature::roomy_registers,
     .rates = {6.9e6, 1.38e7, 4.5e5, 1.3e5, 2.3e4, 0.55}},
    // Its own tensor instructions, tcgen05, are not used. mma.sync has a quarter of their rate, in fp8 as in 16 bits.
    {.architectures = "sm_100",
     .emulated = {"sm_100", 148}, // B200
     .wave_size = 32,
     .shared_kibibytes = 227,
     .features = nvidia_features | feature::fp8_mma | feature::widened_fp8 | feature::pair_atomics |
                 feature::tight_registers | feature::tightest_registers,
     .rates = {3.8e6, 3.8e6, 4.5e5, 1.2e5, 4.6e4}},
    {.architectures = "sm_120",
     .emulated = {"sm_120", 170}, // RTX 5090
     .wave_size = 32,
     .shared_kibibytes = 99,
     .features = nvidia_features | feature::scaled_mma | feature::fp8_mma | feature::fp8_units | feature::pair_atomics |
                 feature::tight_registers | feature::tightest_registers,
     .rates = {1.2e6, 4.9e6, 6e5, 5e4, 9.5e3}},
};

// A target is a record, as the code compiled for it. A set has a bit for each.
using TargetSet = uint32_t;

template <class Test>
constexpr TargetSet targets_where(const Test& test) {
    TargetSet targets = 0;
    for (size_t index = 0; index < std::size(chips); ++index) targets |= test(chips[index]) ? 1U << index : 0;
    return targets;
}

constexpr TargetSet targets_with(Features features) {
    return targets_where([=](const Chip& chip) { return (chip.features & features) == features; });
}

constexpr TargetSet targets_with_wave(int size) {
    return targets_where([=](const Chip& chip) { return chip.wave_size == size; });
}

// The same as constants, for device code.
template <Features Wanted>
constexpr TargetSet having = targets_with(Wanted);
constexpr TargetSet all_targets = having<0>;
constexpr TargetSet wave32_targets = targets_with_wave(32);
constexpr TargetSet wave64_targets = targets_with_wave(64);

constexpr const Chip& chip_of(TargetSet target) { return chips[std::countr_zero(target)]; }

// 80 for "sm_80" or "compute_80", 90 for "sm_90a"; 0 for anything else.
constexpr int compute_capability(std::string_view architecture) {
    if (!architecture.starts_with("sm_") && !architecture.starts_with("compute_")) return 0;
    int number = 0;
    for (const char letter : architecture) {
        if (letter >= '0' && letter <= '9' && number < 1000) number = number * 10 + (letter - '0');
    }
    return number;
}

// Calls `visit` with each name in a list such as "gfx90a,gfx942".
template <class Visit>
constexpr void for_each_architecture(std::string_view list, const Visit& visit) {
    size_t begin = 0;
    for (size_t end = 0; end <= list.size(); ++end) {
        if (end < list.size() && list[end] != ',') continue;
        visit(list.substr(begin, end - begin));
        begin = end + 1;
    }
}

constexpr bool is_among(std::string_view list, std::string_view architecture) {
    bool found = false;
    for_each_architecture(list, [&](std::string_view name) { found = found || name == architecture; });
    return found;
}

// Code for a compute capability may use what the latest record before it has. A name that ends in "a" passes nothing
// on.
constexpr TargetSet target_of_capability(int capability) {
    return std::bit_floor(targets_where([=](const Chip& chip) {
        const int own = compute_capability(chip.architectures);
        return own != 0 && own <= capability && !chip.architectures.ends_with('a');
    }));
}

// The target of code compiled for `architecture`; 0 if there is none.
constexpr TargetSet target_of(std::string_view architecture) {
    const TargetSet named = targets_where([=](const Chip& chip) { return is_among(chip.architectures, architecture); });
    return named != 0 ? named : target_of_capability(compute_capability(architecture));
}

} // namespace cw
