#pragma once

#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/arithmetic.hpp"

namespace cw::block_sparse {

// The base of a kernel whose threads each take one item of a list.
struct ItemKernel : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;

    static Grid grid_for(int64_t items) { return {divide_up(items, threads)}; }
    static CW_DEVICE int64_t item_of(int64_t block) { return block * threads + thread_index(); }
};

} // namespace cw::block_sparse
