// What all the cost models share. Times are in microseconds.
#pragma once

#include <algorithm>

#include "platform/host/device.hpp"

namespace cw {

constexpr double launch_cost = 2.0;
constexpr double memory_latency = 0.8;

// Two limits that overlap nearly, but not quite, perfectly. The remainder also breaks ties.
inline double overlapped(double first, double second) {
    return std::max(first, second) + 0.1 * std::min(first, second);
}

} // namespace cw
