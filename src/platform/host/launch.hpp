// How a kernel is declared and launched. A kernel is a struct:
//
//   struct Scale : KernelDefaults {
//       using Arch = Wave<64>;                       // its trait: the targets that it is compiled for
//       static constexpr int threads = 256;          // whole waves
//       struct Params { ... };                       // passed by value
//       struct SharedStorage { ... };                // supplied by the launcher, with any contents
//       static CW_DEVICE void run(const Params&, SharedStorage&, int64_t block);
//   };
#pragma once

#include <algorithm>

#include "platform/device/instructions.hpp"
#include "platform/host/device.hpp"
#include "platform/host/error.hpp"

namespace cw {

// What scripts/isa-report.py holds a kernel to. It reads these from the entry point's name.
namespace promise {
constexpr unsigned no_spills = 1;
constexpr unsigned matrix_instructions = 2;
} // namespace promise

struct KernelDefaults {
    // Blocks that must fit on a compute unit at once: this caps the registers.
    static constexpr int resident_blocks = 1;
    static constexpr unsigned promises = promise::no_spills;
    struct SharedStorage {};
};

// For `resident_blocks`, where the last block would leave a chip with these features a few registers short.
template <Features Wanted, int Blocks, bool IsShort = true>
constexpr int one_fewer_with = IsShort && Blocks > 1 && compiling_with<Wanted> ? Blocks - 1 : Blocks;

template <class Kernel>
constexpr int shared_bytes_of =
    std::is_empty_v<typename Kernel::SharedStorage> ? 0 : static_cast<int>(sizeof(typename Kernel::SharedStorage));

struct Grid {
    int64_t blocks;
    int cluster = 1; // Hopper: consecutive blocks that run together and reach each other's shared memory
};

inline int64_t most_blocks_in_a_launch(const Device& device, int threads) {
    return std::min<int64_t>(INT32_MAX, device.chip().most_launched_threads / threads);
}

} // namespace cw

#if defined(CW_BACKEND_ROCM)
#include "platform/amd/entry.hpp"
#elif defined(CW_BACKEND_CUDA)
#include "platform/nvidia/entry.hpp"
#else
#include "platform/emulator/entry.hpp"
#endif

namespace cw {

// Any number of blocks: a grid beyond the chip's limit becomes several launches.
template <class Kernel>
void launch(const Queue& queue, Grid grid, const typename Kernel::Params& params) {
    static_assert(Kernel::threads % Kernel::Arch::wave_size == 0 && Kernel::threads <= 1024);
    static_assert(shared_bytes_of<Kernel> <= Kernel::Arch::shared_bytes);
    static_assert(std::is_trivially_copyable_v<typename Kernel::Params>);
    if (!queue.device.is(Kernel::Arch::targets)) {
        fail(CW_INTERNAL_ERROR, "a kernel was launched on %s, for which it has no body",
             queue.device.architecture.c_str());
    }
    const int64_t most = most_blocks_in_a_launch(queue.device, Kernel::threads) / grid.cluster * grid.cluster;
    for (int64_t first = 0; first < grid.blocks; first += most) {
        platform::launch_blocks<Kernel>(queue, {std::min(most, grid.blocks - first), grid.cluster}, first, params);
    }
}

} // namespace cw
