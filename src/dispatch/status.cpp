// Statuses, messages and the library's own description.
#include <array>
#include <cstdio>

#include "dispatch/boundary.hpp"
#include "platform/chips/build_configuration.hpp"

namespace cw {
namespace {

thread_local char last_error[Error::capacity + 64] = "";
thread_local const char* last_instance = "";
thread_local std::string explained_problem;

} // namespace

cw_status record_error(cw_status status, const char* function, const char* message) noexcept {
    std::snprintf(last_error, sizeof last_error, "%s: %s", function, message);
    return status;
}

void record_instance(const char* name) noexcept { last_instance = name; }

void record_explained_problem(std::string problem) { explained_problem = std::move(problem); }

} // namespace cw

const char* cw_last_error(void) { return cw::last_error; }

const char* cw_last_instance(void) { return cw::last_instance; }

const char* cw_explained_problem(void) { return cw::explained_problem.c_str(); }

const char* cw_status_name(cw_status status) {
    static constexpr std::array names = {"success",       "invalid argument",   "unsupported",  "workspace too small",
                                         "no device",     "unsupported device", "device error", "out of memory",
                                         "internal error"};
    return static_cast<size_t>(status) < names.size() ? names[status] : "unknown status";
}

#define CW_TEXT(number) #number
#define CW_VERSION_TEXT(major, minor, patch) CW_TEXT(major) "." CW_TEXT(minor) "." CW_TEXT(patch)

const char* cw_version(void) { return CW_VERSION_TEXT(CW_VERSION_MAJOR, CW_VERSION_MINOR, CW_VERSION_PATCH); }

const char* cw_backend(void) { return CW_BACKEND_NAME; }

const char* cw_built_architectures(void) { return CW_BUILT_ARCHITECTURES; }
