#include "platform/emulator/hopper/state.hpp"

#include <algorithm>

namespace cw::emulator {

void HopperState::reset(const Grid& grid) {
    loads.clear();
    stores.clear();
    waves.assign(grid.cluster * grid.threads / 32, {});
    named.assign(static_cast<size_t>(grid.cluster) * named_barriers, {});
    cluster_barrier = {};
}

WavePipeline& HopperState::running_wave() {
    return waves[(running_rank() * running_grid().threads + running_thread) / 32];
}

void HopperState::end_block() const {
    const int rank = running_rank();
    if (std::ranges::count(loads, rank, &PendingLoad::rank) != 0) fault("the block ended with a TMA load in flight");
    if (std::ranges::count(stores, rank, &PendingStore::rank) != 0) {
        fault("the block ended before a TMA store had read its shared memory");
    }
    const int count = running_grid().threads / 32;
    for (int wave = 0; wave < count; ++wave) {
        const WavePipeline& own = waves[rank * count + wave];
        if (!own.accumulators.empty()) fault("wave %d ended with a wgmma in flight", wave);
        if (own.instructions != waves[rank * count + wave / 4 * 4].instructions) {
            fault("the waves of warpgroup %d ran different numbers of wgmma instructions", wave / 4);
        }
    }
}

uint32_t shared_offset(const void* address, size_t bytes, const char* instruction) {
    if (!in_shared_memory(address, bytes)) fault("%s reaches outside shared memory", instruction);
    return static_cast<uint32_t>(static_cast<const char*>(address) - shared_memory(running_rank()));
}

} // namespace cw::emulator
