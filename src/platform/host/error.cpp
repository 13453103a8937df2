#include "platform/host/error.hpp"

#include <cstdarg>
#include <cstdio>

namespace cw {

void fail(cw_status status, const char* format, ...) {
    Error error;
    error.status = status;
    va_list values;
    va_start(values, format);
    std::vsnprintf(error.message, sizeof error.message, format, values);
    va_end(values);
    throw Error(error);
}

} // namespace cw
