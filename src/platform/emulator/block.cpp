#include "platform/emulator/block.hpp"

#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <memory>
#include <new>

#include "platform/numbers/vector.hpp"

namespace cw::emulator {

thread_local constinit int running_thread = 0;

namespace {

thread_local __attribute__((tls_model("initial-exec"))) constinit BlockRunner* runner = nullptr;

constexpr int not_a_number = 0xFF; // in every floating-point type but FNUZ, and -1 as an index
constexpr std::align_val_t shared_alignment{1024};

struct FreeShared {
    void operator()(char* shared) const { ::operator delete(shared, shared_alignment); }
};

} // namespace

std::string BlockRunner::run(const Device& device, const Grid& grid, int64_t block, bool reversed) {
    // Exactly sized, so that ASan sees an overrun.
    const std::unique_ptr<char, FreeShared> shared(
        static_cast<char*>(::operator new(grid.shared_bytes, shared_alignment)));
    std::memset(shared.get(), not_a_number, grid.shared_bytes);

    grid_ = &grid;
    block_ = block;
    shared_ = shared.get();
    target_ = device.target;
    wave_size_ = device.wave_size();
    reversed_ = reversed;
    wave_ = 0;
    turn_ = 0;
    fault_.clear();
    for (int index = 0; index < grid.threads; ++index) {
        Thread& thread = threads_[index];
        thread.fiber.start(thread_body, index);
        thread.state = State::ready;
        thread.copies.clear();
        thread.committed_groups = 0;
    }

    runner = this;
    running_thread = thread_at(0, 0);
    host_.switch_to(threads_[running_thread].fiber);
    runner = nullptr;
    return fault_;
}

void BlockRunner::thread_body() {
    runner->grid_->body(runner->shared_, runner->block_);
    runner->suspend(State::returned);
}

int BlockRunner::thread_at(int wave, int turn) const {
    const int index = wave * wave_size_ + turn;
    return reversed_ ? grid_->threads - 1 - index : index;
}

void BlockRunner::suspend(State state) {
    Thread& thread = threads_[running_thread];
    thread.state = state;
    const int next = next_thread();
    if (next == running_thread) return;
    if (next < 0) thread.fiber.leave_for(host_);
    running_thread = next;
    if (state == State::returned) thread.fiber.leave_for(threads_[next].fiber);
    thread.fiber.switch_to(threads_[next].fiber);
}

// The next lane of this wave; then the wave again if it met; then the next wave; then the first, past the barrier.
int BlockRunner::next_thread() {
    for (;;) {
        while (++turn_ < wave_size_) {
            const int index = thread_at(wave_, turn_);
            if (threads_[index].state == State::ready) return index;
        }
        turn_ = -1;
        if (resolve_meeting()) continue;
        if (++wave_ < grid_->threads / wave_size_) continue;
        if (!release_barrier()) return -1;
        wave_ = 0;
    }
}

bool BlockRunner::resolve_meeting() {
    Thread* const lanes = &threads_[thread_at(wave_, reversed_ ? wave_size_ - 1 : 0)];
    void* operands[64] = {};
    Instruction instruction = nullptr;
    bool some_at_barrier = false;
    for (int lane = 0; lane < wave_size_; ++lane) {
        some_at_barrier |= lanes[lane].state == State::at_barrier;
        if (lanes[lane].state != State::at_meeting) continue;
        if (instruction != nullptr && instruction != lanes[lane].instruction) {
            fault("the lanes of a wave are at different wave instructions");
        }
        instruction = lanes[lane].instruction;
        operands[lane] = lanes[lane].operands;
        lanes[lane].state = State::ready;
    }
    if (instruction == nullptr) return false;
    if (some_at_barrier) fault("some lanes of a wave are at a wave instruction and others at a barrier");
    instruction(Lanes(operands, wave_size_));
    return true;
}

bool BlockRunner::release_barrier() {
    int waiting = 0;
    for (int index = 0; index < grid_->threads; ++index) {
        if (threads_[index].state != State::at_barrier) continue;
        threads_[index].state = State::ready;
        ++waiting;
    }
    if (waiting != 0 && waiting != grid_->threads) {
        emulator::fault("%d of %d threads missed a barrier", grid_->threads - waiting, grid_->threads);
    }
    return waiting != 0;
}

void BlockRunner::meet(Instruction instruction, void* operands) {
    Thread& thread = threads_[running_thread];
    thread.instruction = instruction;
    thread.operands = operands;
    suspend(State::at_meeting);
}

void BlockRunner::fault(const char* message) {
    fault_ = "block " + std::to_string(block_) + ", thread " + std::to_string(running_thread) + ": " + message;
    threads_[running_thread].fiber.leave_for(host_);
}

bool BlockRunner::in_shared_memory(const void* address, size_t bytes) const {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(shared_);
    const auto size = static_cast<size_t>(grid_->shared_bytes);
    return offset <= size && bytes <= size - offset;
}

void BlockRunner::start_copy(void* shared, const void* source) {
    require_alignment(shared, chunk_bytes);
    require_alignment(source, chunk_bytes);
    if (!in_shared_memory(shared, chunk_bytes)) fault("an asynchronous copy writes outside shared memory");
    // Hardware may write at any moment from now on, so the old contents are gone as well.
    std::memset(shared, not_a_number, chunk_bytes);
    Thread& thread = threads_[running_thread];
    thread.copies.push_back({shared, source, thread.committed_groups});
}

void BlockRunner::commit_copies() { ++threads_[running_thread].committed_groups; }

void BlockRunner::wait_copies(int pending_groups) {
    static constexpr char zeros[chunk_bytes] = {};
    Thread& thread = threads_[running_thread];
    auto copy = thread.copies.begin();
    for (; copy != thread.copies.end() && copy->group < thread.committed_groups - pending_groups; ++copy) {
        std::memcpy(copy->shared, copy->source != nullptr ? copy->source : zeros, chunk_bytes);
    }
    thread.copies.erase(thread.copies.begin(), copy);
}

TargetSet running_target() { return runner->target(); }
bool in_shared_memory(const void* address, size_t bytes) { return runner->in_shared_memory(address, bytes); }
void barrier() { runner->barrier(); }
void meet(Instruction instruction, void* operands) { runner->meet(instruction, operands); }
void start_copy(void* shared, const void* source) { runner->start_copy(shared, source); }
void commit_copies() { runner->commit_copies(); }
void wait_copies(int pending_groups) { runner->wait_copies(pending_groups); }

void require_target(TargetSet targets, const char* instruction) {
    if ((running_target() & targets) == 0) fault("this chip has no %s instruction", instruction);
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
