// A ring of stages between one producing thread and the consuming waves of a cluster.
#pragma once

#include "platform/device/hopper_instructions.hpp"
#include "tile/wave.hpp"

namespace cw {

// A side's place in the ring. Both sides walk it in the same order for the life of the block.
template <int Stages>
struct RingCursor {
    int stage = 0;
    int parity = 0;

    CW_DEVICE void advance() {
        if (++stage == Stages) {
            stage = 0;
            parity ^= 1;
        }
    }
};

// With `Cluster` > 1 every block's producer writes into every block's stage, so a stage is free only once the
// consumers of all of them have released it.
template <int Stages, int Cluster>
class RingBarriers {
  public:
    using Cursor = RingCursor<Stages>;

    // By every thread of the block.
    CW_DEVICE void initialize(int consumer_waves, int producers = 1) {
        if (thread_index() < Stages) {
            filled_[thread_index()].initialize(producers);
            freed_[thread_index()].initialize(consumer_waves * Cluster);
            publish_barriers();
        }
        if constexpr (Cluster > 1) {
            cluster_sync();
        } else {
            block_sync();
        }
    }

    // Waits for the stage to be free, and gives the barrier on which `bytes` of copies must then complete.
    CW_DEVICE TransactionBarrier& acquire(Cursor cursor, int bytes) {
        freed_[cursor.stage].wait(cursor.parity ^ 1);
        filled_[cursor.stage].arrive_expecting(bytes);
        return filled_[cursor.stage];
    }

    CW_DEVICE void await(Cursor cursor) { filled_[cursor.stage].wait(cursor.parity); }

    // By every lane of each consuming wave.
    CW_DEVICE void release(int stage) {
        const int lane = lane_index<32>();
        if constexpr (Cluster > 1) {
            if (lane < Cluster) freed_[stage].arrive_in(lane);
        } else {
            if (lane == 0) freed_[stage].arrive();
        }
    }

    // By every thread: a block must not end while another may still arrive at its barriers.
    CW_DEVICE void leave() {
        if constexpr (Cluster > 1) cluster_sync();
    }

  private:
    TransactionBarrier filled_[Stages];
    TransactionBarrier freed_[Stages];
};

} // namespace cw
