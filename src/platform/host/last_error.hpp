#pragma once

#include "platform/host/hip.hpp"

namespace cw::platform {

// Call it before a vendor's library. Those check their launches by the thread's last error, which CUDA and HIP 7 keep
// until it is read, so they would take an error that the caller has long handled for their own.
inline void forget_last_error() { (void)hipGetLastError(); }

} // namespace cw::platform
