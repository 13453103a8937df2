// libcrosswave as the module sees it: its symbols, a handle for each device, and its errors as exceptions.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

#include "crosswave/core.h"

namespace cw::python {

namespace nb = nanobind;

[[noreturn]] void fail(cw_status status, const std::string& message);
[[noreturn]] void fail_type(const std::string& name, nb::handle value, const char* wanted);

inline void check(cw_status status) {
    if (status != CW_SUCCESS) fail(status, cw_last_error());
}

// Null where the build leaves the function's family out.
void* find_symbol(const std::string& name);
// Made on first use, and kept until the process ends.
cw_handle handle_of(int device);
bool is_emulator();

// An object of the library's, such as a sparse plan. cw_TYPE_destroy frees it.
class Resource {
  public:
    Resource(std::string_view type, void* pointer, int device) : type_(type), pointer_(pointer), device_(device) {}
    ~Resource();
    Resource(const Resource&) = delete;
    Resource& operator=(const Resource&) = delete;

    [[nodiscard]] std::string_view type() const { return type_; }
    [[nodiscard]] void* pointer() const { return pointer_; }
    [[nodiscard]] int device() const { return device_; }

  private:
    std::string_view type_;
    void* pointer_;
    int device_;
};

} // namespace cw::python
