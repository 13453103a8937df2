#pragma once

#include "platform/device/scheduling.hpp"
#include "tile/architecture.hpp"

namespace cw {

// The thread's index, from which nothing is worked out before this call, to be held in registers through a loop.
// NVIDIA's assembler sees through `opaque`, so where registers are tightest it takes a shuffle: all lanes must call.
CW_DEVICE int fresh_thread_index() {
    if (chip_has<feature::tightest_registers>()) return static_cast<int>(shuffle_word_xor<1>(thread_index()) ^ 1);
    return opaque(thread_index());
}

// That where registers are tightest, and elsewhere the plain index.
CW_DEVICE int loop_thread_index() {
    return chip_has<feature::tightest_registers>() ? fresh_thread_index() : thread_index();
}

} // namespace cw
