#pragma once

#include "platform/emulator/machine.hpp"

namespace cw::platform {

// The targets are in its name for scripts/compile-remaining.py, which reads the emulator's symbols.
template <TargetSet Targets, class Kernel>
[[gnu::noinline]] void entry(const typename Kernel::Params& params, void* shared, int64_t block) {
    Kernel::run(params, *static_cast<typename Kernel::SharedStorage*>(shared), block);
}

template <class Kernel>
void launch_blocks(const Queue& queue, Grid grid, int64_t first_block, const typename Kernel::Params& params) {
    const auto body = [params](void* shared, int64_t block) {
        entry<Kernel::Arch::targets, Kernel>(params, shared, block);
    };
    emulator::enqueue(queue, {first_block, grid.blocks, Kernel::threads, shared_bytes_of<Kernel>, body, grid.cluster});
}

} // namespace cw::platform
