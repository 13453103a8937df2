#pragma once

#include <cuda.h>

#include "platform/host/hip.hpp"

namespace cw::platform {

// From the runtime's entry-point query, so that the library loads on a machine with no driver.
template <class Pointer>
Pointer driver_function(const char* name) {
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault), name);
#else
    check(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault), name);
#endif
    if (function == nullptr) fail(CW_DEVICE_ERROR, "the driver has no %s: it must support CUDA 12", name);
    return reinterpret_cast<Pointer>(function);
}

// A thread's first runtime call binds its context, and a driver call may come before any.
template <class Call>
CUresult in_context(const Call& call) {
    const CUresult result = call();
    if (result != CUDA_ERROR_INVALID_CONTEXT) return result;
    int device = 0;
    check(cudaGetDevice(&device), "reading the current device");
    check(cudaSetDevice(device), "binding the device to this thread");
    return call();
}

} // namespace cw::platform
