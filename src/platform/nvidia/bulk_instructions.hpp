#pragma once

#include "platform/nvidia/hopper_instructions.hpp"

namespace cw {

// The copy engine on plain bytes. Both addresses and the length are multiples of 16.
CW_DEVICE void load_bytes(void* shared, const void* global, int bytes, TransactionBarrier& done) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                     platform::shared_address(shared)),
                 "l"(global), "r"(bytes), "r"(done.address())
                 : "memory");
}

} // namespace cw
