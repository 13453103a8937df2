#pragma once

#include <algorithm>
#include <atomic>

namespace cw::platform {

// A block that has no room in the chip's shared memory must not cost the others registers. Each takes 1 KiB more.
constexpr int blocks_that_fit(int wanted, int shared_bytes) {
    if (compiling_targets == 0) return wanted;
    const int fitting = (chip_of(compiling_targets).shared_kibibytes + 1) * 1024 / (shared_bytes + 1024);
    return std::clamp(fitting, 1, wanted);
}

// Every source is compiled for every target; a kernel has a body only in those that its trait names.
template <TargetSet Targets, unsigned Promises, int SharedBytes, class Kernel>
__global__ __launch_bounds__(Kernel::threads, blocks_that_fit(Kernel::resident_blocks, SharedBytes)) void entry(
    const __grid_constant__ typename Kernel::Params params, int64_t first_block) {
    if constexpr (compiling_for<Targets>) {
        // Hopper kernels may start while their predecessor drains (see launch_entry), and touch nothing until here.
        if constexpr (compiling_for<having<feature::wgmma>>) asm volatile("griddepcontrol.wait;" ::: "memory");
        extern __shared__ __align__(1024) char shared[];
        Kernel::run(params, *reinterpret_cast<typename Kernel::SharedStorage*>(shared), first_block + blockIdx.x);
    } else {
        __trap();
    }
}

struct Entry {
    const void* function;
    int threads;
    int shared_bytes;
    std::atomic<uint64_t> prepared_devices{0}; // those on which the shared-memory limit has been raised
};

void launch_entry(const Queue& queue, Entry& entry, Grid grid, void** arguments);

template <class Kernel>
void launch_blocks(const Queue& queue, Grid grid, int64_t first_block, const typename Kernel::Params& params) {
    constexpr int shared_bytes = shared_bytes_of<Kernel>;
    static Entry record{
        reinterpret_cast<const void*>(&entry<Kernel::Arch::targets, Kernel::promises, shared_bytes, Kernel>),
        Kernel::threads, shared_bytes};
    void* arguments[] = {const_cast<typename Kernel::Params*>(&params), &first_block};
    launch_entry(queue, record, grid, arguments);
}

} // namespace cw::platform
