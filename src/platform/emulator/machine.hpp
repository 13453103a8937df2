// The emulator's core, as instructions and the launcher see it. A thread is a fiber. A wave runs until it must wait
// for another before that one starts, so a missing barrier shows as a wrong result every time.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "platform/host/device.hpp"

namespace cw::emulator {

// Fills whatever has no defined value. It is NaN in every floating-point type but FNUZ, and -1 as an integer.
constexpr uint8_t poison = 0xFF;

struct Grid {
    int64_t first_block;
    int64_t blocks;
    int threads;
    int shared_bytes;
    std::function<void(void* shared, int64_t block)> body;
    int cluster = 1;
};

// Runs the grid now, or records it if the stream is being captured. A fault becomes CW_DEVICE_ERROR.
void enqueue(const Queue& queue, Grid grid);

// The rest is for running threads. The index is a variable because kernels ask for it all the time.
extern thread_local __attribute__((tls_model("initial-exec"))) constinit int running_thread;

const Chip& running_chip();
const Grid& running_grid();
int running_rank(); // of the thread's block in its cluster

// The shared memory of a block of the cluster, which must not have ended.
char* shared_memory(int rank);
bool in_shared_memory(const void* address, size_t bytes);

// Stops the launch.
[[noreturn]] __attribute__((format(printf, 1, 2))) void fault(const char* format, ...);

void require_features(Features features, const char* instruction);

inline void require_alignment(const void* address, size_t alignment) {
    if (reinterpret_cast<uintptr_t>(address) % alignment != 0) {
        fault("misaligned access: %p is not a multiple of %zu", address, alignment);
    }
}

void barrier();

// Lets the other waves run until `is_over(subject)`. If none can, that is a deadlock, whose report names `what`.
struct Wait {
    bool (*is_over)(void* subject);
    void* subject;
    const char* what;
};
void wait(const Wait& condition);

// A wave instruction: every lane leaves its operands, and `Instruction` runs once on all of them.
// A lane that has returned from the kernel is null.
using Lanes = std::span<void* const>;
using Instruction = void (*)(Lanes lanes);
void meet(Instruction instruction, void* operands);
void require_whole_wave(Lanes lanes, const char* instruction);

// A null source means zeros. The destination reads as NaN until the copy's group is waited for.
void start_copy(void* shared, const void* source);
void commit_copies();
void wait_copies(int pending_groups);

} // namespace cw::emulator
