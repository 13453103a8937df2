// What the cost models know of a chip. The figures come from data sheets and only rank instances.
#pragma once

#include <algorithm>

#include "platform/host/device.hpp"

namespace cw {

// All per microsecond.
struct Rates {
    double matrix_flops;    // one compute unit, 16-bit inputs
    double f32_flops;       // one compute unit, on whichever pipe is faster
    double unit_load_bytes; // from the L2 into one compute unit
    double memory_bytes;    // the whole device
};

constexpr double launch_cost = 2.0;
constexpr double memory_latency = 0.8;

inline Rates rates_of(const Device& device) {
    const double units = device.compute_units;
    switch (device.target) {
    case target::gfx90a: return {1.7e6, 4.3e5, 5e4, 1.2e4 * units};
    case target::gfx942: return {3.4e6, 4.3e5, 6e4, 1.4e4 * units};
    case target::gfx1100: return {2.5e6, 6.4e5, 6e4, 1.8e4 * units}; // a unit is a pair of CUs
    case target::sm90a: return {6.9e6, 4.5e5, 1.3e5, 2.3e4 * units};
    case target::sm80:
    case target::sm89:
        // Data-centre chips are the ones with over 100 KiB of shared memory.
        if (device.shared_bytes > 100 * 1024) return {2.9e6, 1.8e5, 5e4, 1.5e4 * units};
        return {1.3e6, 5e5, 5e4, 7e3 * units};
    default: return {2e5, 2e5, 4e4, 1e4 * units};
    }
}

// Of `matrix_flops`, what a kernel that also serves other chips can have. Hopper's peak is wgmma's alone.
inline double portable_matrix_share(const Device& device) { return device.is(target::sm90a) ? 0.55 : 1; }

// Two limits that overlap nearly, but not quite, perfectly. The remainder also breaks ties.
inline double overlapped(double first, double second) {
    return std::max(first, second) + 0.1 * std::min(first, second);
}

} // namespace cw
