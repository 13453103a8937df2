// mbarriers with the TMA copies that complete on them, named barriers, and the cluster's barrier.
#include <algorithm>
#include <cstring>

#include "platform/device/hopper_instructions.hpp"
#include "platform/emulator/hopper/state.hpp"

namespace cw {
namespace emulator {
namespace {

// The eight bytes of an mbarrier.
struct Mbarrier {
    int32_t announced_bytes;
    uint32_t arrivals : 15; // in each phase
    uint32_t awaited : 15;  // of those, still to come
    uint32_t parity : 1;    // of the phase that is open
    uint32_t is_poison : 1;
};
static_assert(sizeof(Mbarrier) == sizeof(TransactionBarrier));

Mbarrier& twin_in(int rank, void* barrier) {
    const uint32_t offset = shared_offset(barrier, sizeof(Mbarrier), "an mbarrier");
    auto& twin = *reinterpret_cast<Mbarrier*>(shared_memory(rank) + offset);
    if (twin.is_poison != 0) fault("an mbarrier is used before it is initialised");
    return twin;
}

// Lands the barrier's copies and ends its phase, if nothing else is missing.
bool try_to_end_phase(Mbarrier& barrier) {
    if (barrier.awaited != 0) return false;
    std::vector<PendingLoad>& loads = hopper_state("mbarrier").loads;
    const auto is_ours = [&](const PendingLoad& load) { return load.barrier == &barrier; };
    int bytes = 0;
    for (const PendingLoad& load : loads) bytes += is_ours(load) ? load.box.bytes() : 0;
    if (bytes > barrier.announced_bytes) {
        fault("%d bytes of copies complete on an mbarrier that expects %d", bytes, barrier.announced_bytes);
    }
    if (bytes < barrier.announced_bytes) return false;
    for (const PendingLoad& load : loads) {
        if (is_ours(load)) load.box.load(shared_memory(load.rank), load.destination);
    }
    std::erase_if(loads, is_ours);
    barrier.announced_bytes = 0;
    barrier.awaited = barrier.arrivals;
    barrier.parity ^= 1;
    return true;
}

void arrive_at(Mbarrier& barrier, int bytes) {
    if (barrier.awaited == 0 && !try_to_end_phase(barrier)) fault("an mbarrier has more arrivals than it counts");
    barrier.announced_bytes += bytes;
    --barrier.awaited;
    if (barrier.announced_bytes != 0 || !try_to_end_phase(barrier)) return;
    // Whoever waited goes first, and so overwrites at once whatever this thread has released too early.
    wait({[](void* /*subject*/) { return true; }, nullptr, "its turn"});
}

void start_load(const Box& box, void* shared, TransactionBarrier& done, int rank) {
    require_alignment(shared, box.shared_alignment());
    const uint32_t destination = shared_offset(shared, box.bytes(), "a TMA load");
    HopperState& state = hopper_state("TMA");
    state.loads.push_back({box, rank, destination, &twin_in(rank, &done)});
    std::memset(shared_memory(rank) + destination, poison, box.bytes());
}

struct Arrival {
    CountingBarrier* barrier;
    int threads;
    int openings; // before this wave came
};

void resolve_arrival(Lanes lanes) {
    require_whole_wave(lanes, "a named or cluster barrier");
    const auto [barrier, threads, unset] = *static_cast<Arrival*>(lanes[0]);
    for (void* lane : lanes) static_cast<Arrival*>(lane)->openings = barrier->openings;
    barrier->arrived += static_cast<int>(lanes.size());
    if (barrier->arrived >= threads) *barrier = {0, barrier->openings + 1};
}

void arrive_counted(CountingBarrier& barrier, int threads, bool waits, const char* what) {
    Arrival arrival{&barrier, threads, 0};
    meet(resolve_arrival, &arrival);
    const auto has_opened = [](void* subject) {
        const auto& own = *static_cast<Arrival*>(subject);
        return own.barrier->openings != own.openings;
    };
    if (waits && !has_opened(&arrival)) wait({has_opened, &arrival, what});
}

} // namespace

void arrive_at_named_barrier(int name, int threads, bool waits) {
    HopperState& state = hopper_state("named barrier");
    if (name < 1 || name >= HopperState::named_barriers) fault("barrier %d is not among the named ones, 1 to 15", name);
    arrive_counted(state.named[running_rank() * HopperState::named_barriers + name], threads, waits, "a named barrier");
}

void wait_for_stores(int pending) {
    std::vector<PendingStore>& stores = hopper_state("TMA").stores;
    const auto is_own = [](const PendingStore& store) {
        return store.rank == running_rank() && store.thread == running_thread;
    };
    for (auto due = std::ranges::count_if(stores, is_own) - pending; due > 0; --due) {
        const auto oldest = std::ranges::find_if(stores, is_own);
        oldest->box.store(shared_memory(oldest->rank), oldest->source);
        stores.erase(oldest);
    }
}

} // namespace emulator

using emulator::Box;
using emulator::running_rank;
using emulator::start_load;
using emulator::twin_in;

void TransactionBarrier::initialize(int arrivals) {
    emulator::require_features(feature::wgmma, "mbarrier");
    const auto count = static_cast<uint16_t>(arrivals);
    state_ = bit_cast<uint64_t>(emulator::Mbarrier{0, count & 0x7FFFU, count & 0x7FFFU, 0, 0});
}

void TransactionBarrier::arrive() { arrive_in(running_rank()); }
void TransactionBarrier::arrive_expecting(int bytes) { emulator::arrive_at(twin_in(running_rank(), this), bytes); }
void TransactionBarrier::arrive_in(int block_rank) { emulator::arrive_at(twin_in(block_rank, this), 0); }

void TransactionBarrier::wait(int parity) {
    struct Phase {
        emulator::Mbarrier& barrier;
        int parity;
    } phase{twin_in(running_rank(), this), parity};
    const auto has_ended = [](void* subject) {
        const auto& own = *static_cast<Phase*>(subject);
        return own.barrier.parity != own.parity || emulator::try_to_end_phase(own.barrier);
    };
    if (!has_ended(&phase)) emulator::wait({has_ended, &phase, "an mbarrier"});
}

void cluster_sync() {
    const emulator::Grid& grid = emulator::running_grid();
    emulator::arrive_counted(emulator::hopper_state("cluster").cluster_barrier, grid.cluster * grid.threads, true,
                             "the cluster's barrier");
}

void tma_load(void* shared, const TensorMap& map, int x, int y, int z, TransactionBarrier& done) {
    start_load(Box::tiled(map, 3, {x, y, z}), shared, done, running_rank());
}

void tma_load(void* shared, const TensorMap& map, int x, int y, int z, int w, TransactionBarrier& done) {
    start_load(Box::tiled(map, 4, {x, y, z, w}), shared, done, running_rank());
}

void tma_load_multicast(void* shared, const TensorMap& map, int x, int y, int z, TransactionBarrier& done,
                        uint16_t blocks) {
    for (int rank = 0; blocks >> rank != 0; ++rank) {
        if ((blocks >> rank & 1) != 0) start_load(Box::tiled(map, 3, {x, y, z}), shared, done, rank);
    }
}

void tma_load_bytes(void* shared, const void* global, int bytes, TransactionBarrier& done) {
    start_load(Box::plain(global, bytes), shared, done, running_rank());
}

void tma_load_im2col(void* shared, const TensorMap& map, int channel, int x, int y, int image, uint16_t x_offset,
                     uint16_t y_offset, TransactionBarrier& done) {
    start_load(Box::im2col(map, {channel, x, y, image}, x_offset, y_offset), shared, done, running_rank());
}

void tma_store(const TensorMap& map, int x, int y, int z, const void* shared) {
    if (std::min({x, y, z}) < 0) emulator::fault("a TMA store starts at a negative coordinate");
    const Box box = Box::tiled(map, 3, {x, y, z});
    emulator::require_alignment(shared, box.shared_alignment());
    const uint32_t source = emulator::shared_offset(shared, box.bytes(), "a TMA store");
    emulator::hopper_state("TMA").stores.push_back({box, running_rank(), thread_index(), source});
}

} // namespace cw
