// The frame of every Hopper kernel: one producing thread drives TMA, and `Consumers` warpgroups multiply.
#pragma once

#include "platform/host/launch.hpp"
#include "tile/hopper/ring.hpp"
#include "tile/hopper/wgmma_atom.hpp"

namespace cw {

template <int Consumers, int Resident = 1>
struct WarpSpecialised {
    using Arch = Hopper;
    static constexpr int consumer_waves = 4 * Consumers;
    static constexpr int consumer_threads = Consumers * warpgroup_threads;
    static constexpr int resident_blocks = Resident;
    // Alone on its unit, the producer comes with a whole warpgroup whose registers it can hand over.
    static constexpr bool trades_registers = Consumers > 1 && Resident == 1;
    static constexpr int threads = consumer_threads + (trades_registers ? warpgroup_threads : 32);
    static constexpr unsigned promises = promise::no_spills | promise::matrix_instructions;
    // For a block's tiles. The driver keeps 1 KiB for each block, and the barriers take another with their padding.
    static constexpr int usable_bytes = (Arch::shared_bytes + 1024) / Resident - 2048;

    static CW_DEVICE int wave() { return wave_uniform(wave_index<32>()); }
    // Worked out again, where keeping it would take a register from the main loop.
    static CW_DEVICE int fresh_wave() { return wave_uniform(opaque(thread_index()) / 32); }
    static CW_DEVICE bool is_producer(int wave) { return wave == consumer_waves && elect_one(); }

    // Calls `produce()` in one thread, and `consume(wave)` in the warpgroups before it. Unless the two sides
    // share `wave`, the producer finds its own; which of the two spares a register depends on the kernel.
    // The other waves of the producer's warpgroup call any `assist(1 to 3)`.
    template <bool SharesWave = false, class Produce, class Consume, class... Assist>
    static CW_DEVICE void specialise(int wave, const Produce& produce, const Consume& consume,
                                     const Assist&... assist) {
        constexpr int producer_registers = Consumers == 2 ? 40 : 32;
        if (wave >= consumer_waves) {
            if constexpr (trades_registers) shrink_registers<producer_registers>();
            if (is_producer(SharesWave ? wave : fresh_wave())) produce();
            if (wave > consumer_waves) (assist(wave - consumer_waves), ...);
            wave_sync();
        } else {
            if constexpr (trades_registers) grow_registers<(512 - producer_registers) / Consumers / 8 * 8>();
            consume(wave);
        }
    }
};

// Hands jobs from the producer to the consumers, each together with a tile that lasts for the whole job.
template <class Job>
class JobRing {
  public:
    using Cursor = RingCursor<1>;

    CW_DEVICE void initialize(int consumer_waves) { ring_.initialize(consumer_waves); }

    // Gives the barrier on which `bytes` of copies must then complete.
    CW_DEVICE TransactionBarrier& post(Cursor& cursor, const Job& job, int bytes) {
        // The job that had this slot was read before the release that the last acquire waited for.
        jobs_[cursor.parity] = job;
        TransactionBarrier& posted = ring_.acquire(cursor, bytes);
        cursor.advance();
        return posted;
    }

    CW_DEVICE const Job& await(Cursor cursor) {
        ring_.await(cursor);
        return jobs_[cursor.parity];
    }

    // By every consuming wave, once it has finished with the job's tile.
    CW_DEVICE void release() {
        wave_sync();
        ring_.release(0);
    }

  private:
    RingBarriers<1, 1> ring_;
    Job jobs_[2];
};

} // namespace cw
