// Runs one block at a time on the calling thread. Runners are pooled, since mapping their stacks is slow.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "platform/emulator/fiber.hpp"
#include "platform/emulator/machine.hpp"

namespace cw::emulator {

class BlockRunner {
  public:
    static constexpr int most_threads = 1024;

    // Returns the fault, or "" if there was none.
    std::string run(const Device& device, const Grid& grid, int64_t block, bool reversed);

    // What machine.hpp offers to the running thread.
    [[nodiscard]] TargetSet target() const { return target_; }
    [[nodiscard]] bool in_shared_memory(const void* address, size_t bytes) const;
    [[noreturn]] void fault(const char* message);
    void barrier() { suspend(State::at_barrier); }
    void meet(Instruction instruction, void* operands);
    void start_copy(void* shared, const void* source);
    void commit_copies();
    void wait_copies(int pending_groups);

  private:
    enum class State : uint8_t { ready, at_meeting, at_barrier, returned };

    struct Copy {
        void* shared;
        const void* source;
        int group;
    };

    struct Thread {
        Fiber fiber;
        State state = State::ready;
        Instruction instruction = nullptr;
        void* operands = nullptr;
        std::vector<Copy> copies;
        int committed_groups = 0;
    };

    static void thread_body();
    void suspend(State state);
    int next_thread();
    bool resolve_meeting();
    bool release_barrier();
    [[nodiscard]] int thread_at(int wave, int turn) const;

    std::array<Thread, most_threads> threads_;
    Fiber host_;
    const Grid* grid_ = nullptr;
    int64_t block_ = 0;
    char* shared_ = nullptr;
    TargetSet target_ = 0;
    int wave_size_ = 0;
    bool reversed_ = false;
    int wave_ = 0; // in running order, as is the turn within it
    int turn_ = 0;
    std::string fault_;
};

} // namespace cw::emulator
