// CROSSWAVE_LOG: "dispatch" prints each call's choice, "trace" marks calls in the vendor's profiler.
#pragma once

#include <string>

#include "platform/host/device.hpp"

namespace cw {

bool logs_dispatch();
void log_dispatch(const char* operation, const std::string& problem, const Device& device, const std::string& instance,
                  size_t workspace_bytes);

class TraceRange {
  public:
    TraceRange(const char* operation, const std::string& instance);
    ~TraceRange();
    TraceRange(const TraceRange&) = delete;
    TraceRange& operator=(const TraceRange&) = delete;
};

// printf into a string, for a problem's summary.
__attribute__((format(printf, 1, 2))) std::string formatted(const char* format, ...);

} // namespace cw
