// Inside the library a failure is an exception; the C boundary turns it into a status and a message.
#pragma once

#include <exception>

#include "crosswave/core.h"

namespace cw {

struct Error : std::exception {
    static constexpr int capacity = 512;

    cw_status status = CW_INTERNAL_ERROR;
    char message[capacity] = {};

    [[nodiscard]] const char* what() const noexcept override { return message; }
};

[[noreturn]] __attribute__((format(printf, 2, 3))) void fail(cw_status status, const char* format, ...);

} // namespace cw
