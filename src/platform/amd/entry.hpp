#pragma once

#include "platform/host/hip.hpp"

namespace cw::platform {

// Kernels ask for the blocks that RDNA's larger register file holds. The smaller has two thirds of its registers.
#if defined(__amdgcn_processor__)
constexpr int register_thirds = is_among(chip_of(compiling_targets).with_fewer_registers, __amdgcn_processor__) ? 2 : 3;
#else
constexpr int register_thirds = 3;
#endif

// AMD counts occupancy in waves on each of a compute unit's four SIMDs. Another target's empty body asks for nothing,
// since what the kernel asks may be more than that target has.
template <class Kernel>
constexpr int waves_per_simd = [] {
    const int wanted = (Kernel::resident_blocks * Kernel::threads / Kernel::Arch::wave_size + 3) / 4;
    return compiling_for<Kernel::Arch::targets> ? std::max(wanted * register_thirds / 3, 1) : 1;
}();

// Every source is compiled for every target; a kernel has a body only in those that its trait names.
template <TargetSet Targets, unsigned Promises, int SharedBytes, class Kernel>
__global__ __attribute__((amdgpu_flat_work_group_size(Kernel::threads, Kernel::threads),
                          amdgpu_waves_per_eu(waves_per_simd<Kernel>))) void
entry(const typename Kernel::Params params, int64_t first_block) {
    if constexpr (compiling_for<Targets>) {
        alignas(128) __shared__ char shared[std::max(SharedBytes, 1)];
        Kernel::run(params, *reinterpret_cast<typename Kernel::SharedStorage*>(shared),
                    first_block + __builtin_amdgcn_workgroup_id_x());
    } else {
        __builtin_trap();
    }
}

template <class Kernel>
void launch_blocks(const Queue& queue, Grid grid, int64_t first_block, typename Kernel::Params params) {
    auto* const function = entry<Kernel::Arch::targets, Kernel::promises, shared_bytes_of<Kernel>, Kernel>;
    void* arguments[] = {&params, &first_block};
    check(hipLaunchKernel(reinterpret_cast<const void*>(function), dim3(static_cast<uint32_t>(grid.blocks)),
                          dim3(Kernel::threads), arguments, 0, static_cast<hipStream_t>(queue.stream)),
          "launching a kernel");
}

} // namespace cw::platform
