// The description of a device: all that instance selection may depend on.
#pragma once

#include <cstdint>
#include <string>

#include "platform/chips/chips.hpp"

namespace cw {

struct Device {
    static constexpr int most_compute_units = 4096;

    std::string name;
    std::string architecture; // with no feature suffix: "gfx942", "sm_90"
    int index = -1;           // negative if the device is only described
    TargetSet target = 0;     // of the code that the runtime will load, which may be older than the chip
    int compute_units = 0;
    int shared_bytes = 0; // the most that one block may use
    int64_t cache_bytes = 0;
    int64_t memory_bytes = 0;

    [[nodiscard]] bool is(TargetSet targets) const { return (target & targets) != 0; }
    [[nodiscard]] const Chip& chip() const { return chip_of(target); }
    [[nodiscard]] bool has(Features features) const { return (chip().features & features) == features; }
    [[nodiscard]] int wave_size() const { return chip().wave_size; }
    // For all the blocks on a compute unit.
    [[nodiscard]] int unit_shared_bytes() const { return chip().blocks_of_full_shared * shared_bytes; }
    // Dies with an L2 of their own, to which the hardware deals blocks in turn.
    [[nodiscard]] int chiplets() const;
};

Rates rates_of(const Device& device);

// Fails, naming the chip and the option to rebuild with, if the build has no code for it.
Device describe_device(std::string_view architecture, int compute_units, int shared_bytes);

// Where work goes.
struct Queue {
    const Device& device;
    void* stream;
};

} // namespace cw
