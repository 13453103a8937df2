#pragma once

#include "platform/hip.hpp"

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

} // namespace cw::platform
