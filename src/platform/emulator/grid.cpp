// Spreads a grid's blocks over the host's threads.
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "platform/emulator/cluster.hpp"
#include "platform/emulator/stream.hpp"
#include "platform/host/error.hpp"

namespace cw::emulator {
namespace {

class RunnerPool {
  public:
    std::unique_ptr<ClusterRunner> take() {
        const std::lock_guard lock(mutex_);
        if (idle_.empty()) return std::make_unique<ClusterRunner>();
        auto runner = std::move(idle_.back());
        idle_.pop_back();
        return runner;
    }

    void give_back(std::unique_ptr<ClusterRunner> runner) {
        const std::lock_guard lock(mutex_);
        idle_.push_back(std::move(runner));
    }

  private:
    std::mutex mutex_;
    std::vector<std::unique_ptr<ClusterRunner>> idle_;
};

bool runs_reversed() {
    const char* setting = std::getenv("CROSSWAVE_EMU_ORDER");
    const std::string_view order = setting != nullptr && *setting != '\0' ? setting : "forward";
    if (order != "forward" && order != "reverse") {
        fail(CW_INVALID_ARGUMENT, "CROSSWAVE_EMU_ORDER is \"%s\": it must be forward or reverse", setting);
    }
    return order == "reverse";
}

int64_t host_threads() {
    // Each runner maps up to 2048 regions, and a process may have some 65,000.
    constexpr int64_t most = 16;
    const char* setting = std::getenv("CROSSWAVE_EMU_THREADS");
    const int64_t wanted = setting != nullptr ? std::strtol(setting, nullptr, 10) : std::thread::hardware_concurrency();
    return std::clamp<int64_t>(wanted, 1, most);
}

void check_limits(const Device& device, const Grid& grid) {
    const char* chip = device.architecture.c_str();
    if (grid.threads > ClusterRunner::most_block_threads || grid.threads % device.wave_size() != 0) {
        fail(CW_DEVICE_ERROR, "a block of %d threads is not whole waves of %s, up to 1024", grid.threads, chip);
    }
    if (grid.shared_bytes > device.shared_bytes) {
        fail(CW_DEVICE_ERROR, "a block asks for %d bytes of shared memory; %s has %d", grid.shared_bytes, chip,
             device.shared_bytes);
    }
    if (grid.blocks < 1 || grid.blocks > INT32_MAX ||
        grid.blocks * grid.threads > device.chip().most_launched_threads) {
        fail(CW_DEVICE_ERROR, "a grid of %ld blocks is outside the limits of %s", grid.blocks, chip);
    }
    if (grid.blocks % grid.cluster != 0 ||
        grid.cluster > (device.has(feature::wgmma) ? ClusterRunner::most_blocks : 1)) {
        fail(CW_DEVICE_ERROR, "%s cannot run %ld blocks in clusters of %d", chip, grid.blocks, grid.cluster);
    }
}

void run_grid(const Device& device, const Grid& grid) {
    static RunnerPool pool;
    const bool reversed = runs_reversed();
    const int64_t clusters = grid.blocks / grid.cluster;
    std::atomic<int64_t> started{0};
    std::mutex mutex;
    std::string first_fault;

    const auto report = [&](const std::string& fault) {
        started = clusters;
        const std::lock_guard lock(mutex);
        if (first_fault.empty()) first_fault = fault;
    };
    const auto run_blocks = [&] {
        try {
            auto runner = pool.take();
            for (int64_t turn = started++; turn < clusters; turn = started++) {
                const int64_t block = grid.first_block + (reversed ? clusters - 1 - turn : turn) * grid.cluster;
                const std::string fault = runner->run(device, grid, block, reversed);
                if (!fault.empty()) report(fault);
            }
            pool.give_back(std::move(runner));
        } catch (const std::exception& error) {
            report(error.what());
        }
    };
    {
        // The threads last one launch, so that a process may fork between calls.
        std::vector<std::jthread> helpers;
        for (int64_t helper = std::min(host_threads(), clusters); helper > 1; --helper) {
            helpers.emplace_back(run_blocks);
        }
        run_blocks();
    }
    if (!first_fault.empty()) fail(CW_DEVICE_ERROR, "the emulator stopped a kernel in %s", first_fault.c_str());
}

} // namespace

void enqueue(const Queue& queue, Grid grid) {
    check_limits(queue.device, grid);
    submit(queue.stream, [device = queue.device, grid = std::move(grid)] { run_grid(device, grid); });
}

} // namespace cw::emulator
