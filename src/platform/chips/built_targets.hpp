// Which targets this build holds, and which one the compiler is working on.
#pragma once

#include "platform/chips/build_configuration.hpp"
#include "platform/chips/chips.hpp"

namespace cw {

constexpr TargetSet built_targets = [] {
    TargetSet targets = 0;
    for_each_architecture(CW_BUILT_ARCHITECTURES, [&](std::string_view name) { targets |= target_of(name); });
    return targets;
}();

// Whether a kernel with this trait exists in the library. The host pass and every device pass agree on it.
template <class Arch>
constexpr bool built_for = (Arch::targets & built_targets) != 0;

namespace platform {

// For this folder alone: code elsewhere that read it would differ between the host pass and the device passes.
#if defined(CW_BACKEND_EMU)
constexpr TargetSet compiling_targets = built_targets;
#elif defined(__amdgcn_processor__)
constexpr TargetSet compiling_targets = target_of(__amdgcn_processor__);
static_assert(compiling_targets != 0, "the conventions of " __amdgcn_processor__ " are not known: see chips.hpp");
#elif defined(__CUDA_ARCH_FEAT_SM90_ALL)
constexpr TargetSet compiling_targets = target_of("sm_90a");
#elif defined(__CUDA_ARCH__)
constexpr TargetSet compiling_targets = target_of_capability(__CUDA_ARCH__ / 10);
#else
constexpr TargetSet compiling_targets = 0;
#endif

template <TargetSet Targets>
constexpr bool compiling_for = (Targets & compiling_targets) != 0;

} // namespace platform

// For launch bounds: whether this is a device's pass of the compiler, and its chip has these features.
template <Features Wanted>
constexpr bool compiling_with = platform::compiling_targets != 0 && !platform::compiling_for<~having<Wanted>>;

} // namespace cw
