// The description of a device: all that instance selection may depend on.
#pragma once

#include <cstdint>
#include <string>

#include "platform/chips/target.hpp"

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
    [[nodiscard]] int wave_size() const { return is(target::wave64) ? 64 : 32; }
    // For all the blocks on a compute unit. RDNA's unit is a pair of CUs, with twice what one block may use.
    [[nodiscard]] int unit_shared_bytes() const {
        return is(target::gfx1100 | target::other_wave32) ? 2 * shared_bytes : shared_bytes;
    }
    // Dies with an L2 of their own, to which the hardware deals blocks in turn.
    [[nodiscard]] int chiplets() const;
};

// Fails, naming the chip and the option to rebuild with, if the build has no code for it.
Device describe_device(std::string_view architecture, int compute_units, int shared_bytes);

// Where work goes.
struct Queue {
    const Device& device;
    void* stream;
};

} // namespace cw
