#include "dispatch/log.hpp"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "platform/host/runtime.hpp"

namespace cw {
namespace {

bool setting_has(const char* word) {
    const char* setting = std::getenv("CROSSWAVE_LOG");
    return setting != nullptr && std::strstr(setting, word) != nullptr;
}

bool traces() {
    static const bool enabled = setting_has("trace");
    return enabled;
}

} // namespace

bool logs_dispatch() {
    static const bool enabled = setting_has("dispatch");
    return enabled;
}

void log_dispatch(const char* operation, const std::string& problem, const Device& device, const std::string& instance,
                  size_t workspace_bytes) {
    std::fprintf(stderr, "crosswave: %s %s on %s -> %s, workspace %zu bytes\n", operation, problem.c_str(),
                 device.architecture.c_str(), instance.c_str(), workspace_bytes);
}

TraceRange::TraceRange(const char* operation, const std::string& instance) {
    if (traces()) platform::push_range(formatted("%s %s", operation, instance.c_str()).c_str());
}

TraceRange::~TraceRange() {
    if (traces()) platform::pop_range();
}

std::string formatted(const char* format, ...) {
    char text[256];
    va_list values;
    va_start(values, format);
    std::vsnprintf(text, sizeof text, format, values);
    va_end(values);
    return text;
}

} // namespace cw
