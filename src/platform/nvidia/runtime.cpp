#include "platform/host/runtime.hpp"

#include <nvtx3/nvToolsExt.h>

#include "platform/host/hip.hpp"

namespace cw::platform {

int runtime_major_version() { return CUDART_VERSION / 1000; }

Device describe_properties(const hipDeviceProp_t& properties) {
    Device device =
        describe_device("sm_" + std::to_string(properties.major * 10 + properties.minor),
                        properties.multiProcessorCount, static_cast<int>(properties.sharedMemPerBlockOptin));
    device.cache_bytes = properties.l2CacheSize;
    return device;
}

void push_range(const char* name) { nvtxRangePushA(name); }

void pop_range() { nvtxRangePop(); }

} // namespace cw::platform
