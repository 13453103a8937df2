// A target is a class of chips that run the same kernels. The build and scripts/isa-report.py read `amd_chips` here.
#pragma once

#include <cstdint>
#include <string_view>

namespace cw {

using TargetSet = uint32_t;

namespace target {
constexpr TargetSet gfx90a = 1U << 0;
constexpr TargetSet gfx942 = 1U << 1;
constexpr TargetSet gfx1100 = 1U << 2;      // RDNA 3 and 3.5
constexpr TargetSet other_wave64 = 1U << 3; // AMD chips for which there is no matrix atom
constexpr TargetSet other_wave32 = 1U << 4;
constexpr TargetSet sm80 = 1U << 5;
constexpr TargetSet sm89 = 1U << 6; // adds fp8 mma.sync; also native code for chips after Hopper
constexpr TargetSet sm90a = 1U << 7;

constexpr TargetSet nvidia = sm80 | sm89 | sm90a;
constexpr TargetSet wave64 = gfx90a | gfx942 | other_wave64;
constexpr TargetSet wave32 = gfx1100 | other_wave32 | nvidia;
constexpr TargetSet all = wave32 | wave64;
} // namespace target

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

struct AmdChips {
    TargetSet target;
    std::string_view names;
};

// Each by name, since a name's first digits promise nothing: gfx1170 has other matrix instructions than gfx1100, and
// gfx1250 another buffer descriptor than gfx1200.
constexpr AmdChips amd_chips[] = {
    {target::gfx90a, "gfx90a"},
    {target::gfx942, "gfx940,gfx941,gfx942"},
    {target::gfx1100, "gfx1100,gfx1101,gfx1102,gfx1103,gfx1150,gfx1151,gfx1152,gfx1153"},
    {target::other_wave64, "gfx900,gfx902,gfx904,gfx906,gfx908,gfx909,gfx90c,gfx950"},
    {target::other_wave32, "gfx1010,gfx1011,gfx1012,gfx1013"},
    {target::other_wave32, "gfx1030,gfx1031,gfx1032,gfx1033,gfx1034,gfx1035,gfx1036"},
    {target::other_wave32, "gfx1200,gfx1201"},
};

// The target of code compiled for `architecture`; 0 if there is none.
constexpr TargetSet target_of(std::string_view architecture) {
    TargetSet amd = 0;
    for (const AmdChips& chips : amd_chips) {
        for_each_architecture(chips.names,
                              [&](std::string_view name) { amd |= name == architecture ? chips.target : 0; });
    }
    if (amd != 0) return amd;
    if (architecture == "sm_90a") return target::sm90a;
    const int capability = compute_capability(architecture);
    if (capability >= 89) return target::sm89;
    return capability >= 80 ? target::sm80 : 0;
}

} // namespace cw
