#include "platform/emulator/cluster.hpp"

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <memory>
#include <new>

#include "platform/numbers/vector.hpp"

namespace cw::emulator {

thread_local constinit int running_thread = 0;

namespace {

thread_local __attribute__((tls_model("initial-exec"))) constinit ClusterRunner* runner = nullptr;

constexpr std::align_val_t shared_alignment{1024};

struct FreeShared {
    void operator()(char* shared) const { ::operator delete(shared, shared_alignment); }
};

} // namespace

std::string ClusterRunner::run(const Device& device, const Grid& grid, int64_t first_block, bool reversed) {
    // Exactly sized, so that ASan sees an overrun.
    std::array<std::unique_ptr<char, FreeShared>, most_blocks> shared;
    for (int rank = 0; rank < grid.cluster; ++rank) {
        shared[rank].reset(static_cast<char*>(::operator new(grid.shared_bytes, shared_alignment)));
        std::memset(shared[rank].get(), poison, grid.shared_bytes);
        blocks_[rank] = {shared[rank].get(), grid.threads, 0};
    }

    grid_ = &grid;
    chip_ = &device.chip();
    first_block_ = first_block;
    thread_count_ = grid.cluster * grid.threads;
    reversed_ = reversed;
    wave_ = 0;
    turn_ = 0;
    round_has_run_ = true;
    fault_.clear();
    if (device.has(feature::wgmma)) hopper_.reset(grid);
    for (int index = 0; index < thread_count_; ++index) {
        Thread& thread = threads_[index];
        thread.fiber.start(thread_body, index);
        thread.state = State::ready;
        thread.copies.clear();
        thread.committed_groups = 0;
    }

    runner = this;
    make_running(thread_at(0, 0));
    host_.switch_to(threads_[running_].fiber);
    runner = nullptr;
    return fault_;
}

void ClusterRunner::thread_body() {
    Block& block = runner->blocks_[runner->rank_];
    runner->grid_->body(block.shared, runner->first_block_ + runner->rank_);
    if (block.live_threads == 1 && (runner->chip_->features & feature::wgmma) != 0) runner->hopper_.end_block();
    --block.live_threads;
    runner->suspend(State::returned);
}

int ClusterRunner::thread_at(int wave, int turn) const {
    const int index = wave * chip_->wave_size + turn;
    return reversed_ ? thread_count_ - 1 - index : index;
}

void ClusterRunner::make_running(int index) {
    running_ = index;
    rank_ = index < grid_->threads ? 0 : index / grid_->threads;
    running_thread = index - rank_ * grid_->threads;
}

void ClusterRunner::suspend(State state) {
    Thread& thread = threads_[running_];
    thread.state = state;
    if (state == State::at_barrier) ++blocks_[rank_].at_barrier;
    const int next = next_thread();
    if (next == running_) return;
    if (next < 0) thread.fiber.leave_for(host_);
    make_running(next);
    if (state == State::returned) thread.fiber.leave_for(threads_[next].fiber);
    thread.fiber.switch_to(threads_[next].fiber);
}

// The next lane of this wave; then the wave again if it met; then the next wave; then the first, past any barrier.
int ClusterRunner::next_thread() {
    for (;;) {
        while (++turn_ < chip_->wave_size) {
            const int index = thread_at(wave_, turn_);
            Thread& thread = threads_[index];
            if (thread.state == State::waiting && thread.wait->is_over(thread.wait->subject))
                thread.state = State::ready;
            if (thread.state != State::ready) continue;
            round_has_run_ = true;
            return index;
        }
        turn_ = -1;
        if (resolve_meeting()) continue;
        if (++wave_ * chip_->wave_size < thread_count_) continue;
        if (std::ranges::none_of(std::span(blocks_.data(), grid_->cluster), &Block::live_threads)) return -1;
        if (!release_barriers() && !round_has_run_) report_deadlock();
        round_has_run_ = false;
        wave_ = 0;
    }
}

bool ClusterRunner::resolve_meeting() {
    const int wave_size = chip_->wave_size;
    Thread* const lanes = &threads_[thread_at(wave_, reversed_ ? wave_size - 1 : 0)];
    void* operands[64] = {};
    Instruction instruction = nullptr;
    bool some_at_barrier = false;
    for (int lane = 0; lane < wave_size; ++lane) {
        if (lanes[lane].state == State::waiting) return false; // it may still come
        some_at_barrier |= lanes[lane].state == State::at_barrier;
        if (lanes[lane].state != State::at_meeting) continue;
        if (instruction != nullptr && instruction != lanes[lane].instruction) {
            fault("the lanes of a wave are at different wave instructions");
        }
        instruction = lanes[lane].instruction;
        operands[lane] = lanes[lane].operands;
    }
    if (instruction == nullptr) return false;
    if (some_at_barrier) fault("some lanes of a wave are at a wave instruction and others at a barrier");
    for (Thread& lane : std::span(lanes, wave_size)) {
        if (lane.state == State::at_meeting) lane.state = State::ready;
    }
    instruction(Lanes(operands, wave_size));
    return true;
}

bool ClusterRunner::release_barriers() {
    bool released = false;
    for (int rank = 0; rank < grid_->cluster; ++rank) {
        Block& block = blocks_[rank];
        if (block.at_barrier == 0 || block.at_barrier != block.live_threads) continue;
        if (block.at_barrier != grid_->threads) {
            emulator::fault("%d of %d threads missed a barrier", grid_->threads - block.at_barrier, grid_->threads);
        }
        for (int index = 0; index < grid_->threads; ++index)
            threads_[rank * grid_->threads + index].state = State::ready;
        block.at_barrier = 0;
        released = true;
    }
    return released;
}

void ClusterRunner::report_deadlock() {
    const auto threads = std::span(threads_.data(), thread_count_);
    const auto first = std::ranges::find(threads, State::waiting, &Thread::state);
    const auto index = static_cast<int>(first - threads.begin());
    emulator::fault("deadlock: no thread can go on, and thread %d of block %ld is the first of %td that wait for %s",
                    index % grid_->threads, first_block_ + index / grid_->threads,
                    std::ranges::count(threads, State::waiting, &Thread::state), first->wait->what);
}

void ClusterRunner::wait(const Wait& condition) {
    threads_[running_].wait = &condition;
    suspend(State::waiting);
}

void ClusterRunner::meet(Instruction instruction, void* operands) {
    Thread& thread = threads_[running_];
    thread.instruction = instruction;
    thread.operands = operands;
    suspend(State::at_meeting);
}

void ClusterRunner::fault(const char* message) {
    fault_ =
        "block " + std::to_string(first_block_ + rank_) + ", thread " + std::to_string(running_thread) + ": " + message;
    threads_[running_].fiber.leave_for(host_);
}

char* ClusterRunner::shared_memory(int rank) {
    if (rank < 0 || rank >= grid_->cluster) emulator::fault("a cluster of %d has no block %d", grid_->cluster, rank);
    if (blocks_[rank].live_threads == 0 && rank != rank_) emulator::fault("block %d of the cluster has ended", rank);
    return blocks_[rank].shared;
}

void ClusterRunner::start_copy(void* shared, const void* source) {
    require_alignment(shared, chunk_bytes);
    require_alignment(source, chunk_bytes);
    if (!in_shared_memory(shared, chunk_bytes)) fault("an asynchronous copy writes outside shared memory");
    // Hardware may write at any moment from now on, so the old contents are gone as well.
    std::memset(shared, poison, chunk_bytes);
    Thread& thread = threads_[running_];
    thread.copies.push_back({shared, source, thread.committed_groups});
}

void ClusterRunner::wait_copies(int pending_groups) {
    static constexpr char zeros[chunk_bytes] = {};
    Thread& thread = threads_[running_];
    auto copy = thread.copies.begin();
    for (; copy != thread.copies.end() && copy->group < thread.committed_groups - pending_groups; ++copy) {
        std::memcpy(copy->shared, copy->source != nullptr ? copy->source : zeros, chunk_bytes);
    }
    thread.copies.erase(thread.copies.begin(), copy);
}

const Chip& running_chip() { return runner->chip(); }
const Grid& running_grid() { return runner->grid(); }
int running_rank() { return runner->rank(); }
char* shared_memory(int rank) { return runner->shared_memory(rank); }
void barrier() { runner->barrier(); }
void wait(const Wait& condition) { runner->wait(condition); }
void meet(Instruction instruction, void* operands) { runner->meet(instruction, operands); }
void start_copy(void* shared, const void* source) { runner->start_copy(shared, source); }
void commit_copies() { runner->commit_copies(); }
void wait_copies(int pending_groups) { runner->wait_copies(pending_groups); }

HopperState& hopper_state(const char* instruction) {
    require_features(feature::wgmma, instruction);
    return runner->hopper();
}

bool in_shared_memory(const void* address, size_t bytes) {
    const char* first = shared_memory(running_rank());
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(first);
    const auto size = static_cast<size_t>(running_grid().shared_bytes);
    return offset <= size && bytes <= size - offset;
}

void require_features(Features features, const char* instruction) {
    if ((running_chip().features & features) != features) fault("this chip has no %s instruction", instruction);
}

void require_whole_wave(Lanes lanes, const char* instruction) {
    if (std::ranges::find(lanes, nullptr) != lanes.end()) fault("%s needs every lane of the wave", instruction);
}

void fault(const char* format, ...) {
    char message[256];
    va_list values;
    va_start(values, format);
    std::vsnprintf(message, sizeof message, format, values);
    va_end(values);
    runner->fault(message);
}

} // namespace cw::emulator
