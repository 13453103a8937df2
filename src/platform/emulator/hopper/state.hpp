// What is in flight in a Hopper cluster. Everything asynchronous happens as late as the program allows, and what it
// will overwrite is poison until then, so a missing wait shows every time.
#pragma once

#include <array>
#include <vector>

#include "platform/emulator/hopper/box.hpp"

namespace cw::emulator {

// A TMA load. It lands when a phase of its barrier lacks nothing else.
struct PendingLoad {
    Box box;
    int rank;
    uint32_t destination; // in that block's shared memory
    const void* barrier;
};

// A TMA store. It reads its shared memory when it is waited for.
struct PendingStore {
    Box box;
    int rank;
    int thread;
    uint32_t source;
};

// A barrier that counts threads: a block's named ones, and the cluster's.
struct CountingBarrier {
    int arrived = 0;
    int openings = 0;
};

// One wave's wgmma instructions that it has not yet waited for.
struct WavePipeline {
    struct Accumulator {
        std::array<void*, 32> registers; // of each lane
        int columns;
        int group;                  // of the last instruction that adds to it
        std::vector<uint32_t> sums; // [16][columns]
    };

    // Shared memory that an instruction may read at any time until its wait.
    struct Read {
        uint32_t offset;
        uint32_t bytes;
        uint64_t checksum;
        int group;
    };

    std::vector<Accumulator> accumulators;
    std::vector<Read> reads;
    int committed_groups = 0;
    int64_t instructions = 0;
    bool fenced = false;
};

struct HopperState {
    static constexpr int named_barriers = 16;

    std::vector<PendingLoad> loads;
    std::vector<PendingStore> stores;
    std::vector<WavePipeline> waves;
    std::vector<CountingBarrier> named; // [rank][name]
    CountingBarrier cluster_barrier;

    void reset(const Grid& grid);
    [[nodiscard]] WavePipeline& running_wave();
    // By a block's last thread: nothing may still be in flight.
    void end_block() const;
};

// Of the running cluster. Faults, naming the instruction, on any other chip.
HopperState& hopper_state(const char* instruction);

// Where `bytes` at an address lie in the running block's shared memory.
uint32_t shared_offset(const void* address, size_t bytes, const char* instruction);

} // namespace cw::emulator
