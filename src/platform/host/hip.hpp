// The HIP runtime API, from HIP itself or mapped onto CUDA.
#pragma once

#include "platform/chips/build_configuration.hpp"
#include "platform/host/device.hpp"
#include "platform/host/error.hpp"

#if defined(CW_BACKEND_CUDA)
#include "platform/nvidia/hip_names.hpp"
#else
#include <hip/hip_runtime_api.h>
#endif

namespace cw::platform {

inline void check(hipError_t error, const char* action) {
    if (error == hipSuccess) return;
    (void)hipGetLastError(); // or the caller's next check would find our error
    fail(error == hipErrorOutOfMemory ? CW_OUT_OF_MEMORY : CW_DEVICE_ERROR, "%s failed: %s", action,
         hipGetErrorString(error));
}

// The fields that HIP and CUDA do not spell alike; see amd/runtime.cpp and nvidia/runtime.cpp.
Device describe_properties(const hipDeviceProp_t& properties);

} // namespace cw::platform
