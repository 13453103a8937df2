// Runs one cluster of blocks at a time on the calling thread; on most chips that is one block. Runners are pooled,
// since mapping their stacks is slow.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "platform/emulator/fiber.hpp"
#include "platform/emulator/hopper/state.hpp"

namespace cw::emulator {

class ClusterRunner {
  public:
    static constexpr int most_block_threads = 1024;
    static constexpr int most_blocks = 4;

    // Returns the fault, or "" if there was none.
    std::string run(const Device& device, const Grid& grid, int64_t first_block, bool reversed);

    // What machine.hpp offers to the running thread.
    [[nodiscard]] const Chip& chip() const { return *chip_; }
    [[nodiscard]] const Grid& grid() const { return *grid_; }
    [[nodiscard]] int rank() const { return rank_; }
    [[nodiscard]] char* shared_memory(int rank);
    [[nodiscard]] HopperState& hopper() { return hopper_; }
    [[noreturn]] void fault(const char* message);
    void barrier() { suspend(State::at_barrier); }
    void wait(const Wait& condition);
    void meet(Instruction instruction, void* operands);
    void start_copy(void* shared, const void* source);
    void commit_copies() { ++threads_[running_].committed_groups; }
    void wait_copies(int pending_groups);

  private:
    enum class State : uint8_t { ready, at_meeting, at_barrier, waiting, returned };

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
        const Wait* wait = nullptr;
        std::vector<Copy> copies;
        int committed_groups = 0;
    };

    struct Block {
        char* shared = nullptr;
        int live_threads = 0;
        int at_barrier = 0;
    };

    static void thread_body();
    void make_running(int index);
    void suspend(State state);
    int next_thread();
    bool resolve_meeting();
    bool release_barriers();
    void report_deadlock();
    [[nodiscard]] int thread_at(int wave, int turn) const;

    std::array<Thread, size_t{most_blocks} * most_block_threads> threads_;
    std::array<Block, most_blocks> blocks_;
    HopperState hopper_;
    Fiber host_;
    const Grid* grid_ = nullptr;
    const Chip* chip_ = nullptr;
    int64_t first_block_ = 0;
    int thread_count_ = 0;
    bool reversed_ = false;
    int running_ = 0; // among the cluster's threads
    int rank_ = 0;
    int wave_ = 0; // in running order, as is the turn within it
    int turn_ = 0;
    bool round_has_run_ = false; // a round gives every wave its turn
    std::string fault_;
};

} // namespace cw::emulator
