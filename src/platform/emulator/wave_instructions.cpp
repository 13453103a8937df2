#include "platform/device/instructions.hpp"

namespace cw::emulator {
namespace {

struct Exchange {
    uint32_t value;
    int source_lane;
    uint64_t result;
};

Exchange& exchange(void* operands) { return *static_cast<Exchange*>(operands); }

uint64_t meet_with(Instruction instruction, uint32_t value, int source_lane = 0) {
    Exchange operands{value, source_lane, 0};
    meet(instruction, &operands);
    return operands.result;
}

void resolve_shuffle(Lanes lanes) {
    for (void* lane : lanes) {
        if (lane == nullptr) continue;
        // Hardware takes the index modulo the wave; a lane that has returned gives garbage, which is NaN here.
        void* source = lanes[static_cast<size_t>(exchange(lane).source_lane) % lanes.size()];
        exchange(lane).result = source != nullptr ? exchange(source).value : UINT32_MAX;
    }
}

void resolve_ballot(Lanes lanes) {
    uint64_t votes = 0;
    for (size_t lane = 0; lane < lanes.size(); ++lane) {
        if (lanes[lane] != nullptr) votes |= uint64_t{exchange(lanes[lane]).value} << lane;
    }
    for (void* lane : lanes) {
        if (lane != nullptr) exchange(lane).result = votes;
    }
}

void resolve_uniform(Lanes lanes) {
    if (lanes[0] == nullptr) fault("wave_uniform needs the wave's first lane");
    for (void* lane : lanes) {
        if (lane != nullptr && exchange(lane).value != exchange(lanes[0]).value) {
            fault("wave_uniform was given different values");
        }
    }
}

} // namespace

void wave_sync() {
    meet([](Lanes /*lanes*/) {}, nullptr);
}

uint32_t shuffle(uint32_t value, int source_lane) {
    return static_cast<uint32_t>(meet_with(resolve_shuffle, value, source_lane));
}

uint64_t ballot(bool predicate) { return meet_with(resolve_ballot, predicate ? 1 : 0); }

int wave_uniform(int value) {
    meet_with(resolve_uniform, static_cast<uint32_t>(value));
    return value;
}

void start_direct_load(void* shared, const void* source) {
    require_features(feature::direct_loads, "direct load");
    wave_uniform(static_cast<int>(reinterpret_cast<uintptr_t>(shared)));
    start_copy(static_cast<Chunk*>(shared) + running_lane(), source);
    commit_copies();
}

} // namespace cw::emulator
