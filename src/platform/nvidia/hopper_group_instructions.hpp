// More of Hopper: barriers among some of a block's waves, copies of four axes, and wide atomics.
#pragma once

#include "platform/nvidia/hopper_instructions.hpp"

namespace cw {

// Barrier `name`, 1 to 15, opens once `Threads` threads have synchronised on it or arrived at it.
template <int Threads>
CW_DEVICE void group_sync(int name) {
    asm volatile("bar.sync %0, %1;" ::"r"(name), "n"(Threads) : "memory");
}

template <int Threads>
CW_DEVICE void group_arrive(int name) {
    asm volatile("bar.arrive %0, %1;" ::"r"(name), "n"(Threads) : "memory");
}

CW_DEVICE void load_box(void* shared, const TensorMap& map, int x, int y, int z, int w, TransactionBarrier& done) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(platform::shared_address(shared)),
                 "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(done.address())
                 : "memory");
}

// Four relaxed additions to one aligned chunk of global memory, with no result to wait for.
CW_DEVICE void atomic_add_chunk(float* global, Floats4 values) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(global), "f"(values[0]), "f"(values[1]),
                 "f"(values[2]), "f"(values[3])
                 : "memory");
}

} // namespace cw
