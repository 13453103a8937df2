#include "platform/host/runtime.hpp"

#include <dlfcn.h>
#include <hip/hip_version.h>

#include "platform/host/hip.hpp"

namespace cw::platform {
namespace {

// ROCTX is a library of its own that not every install has, so it is loaded when tracing first asks for it.
template <class Function>
Function* roctx_function(const char* name) {
    static void* const library = [] {
        void* current = dlopen("librocprofiler-sdk-roctx.so", RTLD_NOW);
        return current != nullptr ? current : dlopen("libroctx64.so", RTLD_NOW);
    }();
    return library != nullptr ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
}

} // namespace

int runtime_major_version() { return HIP_VERSION_MAJOR; }

Device describe_properties(const hipDeviceProp_t& properties) {
    Device device = describe_device(properties.gcnArchName, properties.multiProcessorCount,
                                    static_cast<int>(properties.sharedMemPerBlock));
    const int64_t outer_cache_bytes = int64_t{device.chip().outer_cache_mebibytes} << 20;
    device.cache_bytes = outer_cache_bytes != 0 ? outer_cache_bytes : properties.l2CacheSize;
    return device;
}

void push_range(const char* name) {
    static auto* const push = roctx_function<int(const char*)>("roctxRangePushA");
    if (push != nullptr) push(name);
}

void pop_range() {
    static auto* const pop = roctx_function<int()>("roctxRangePop");
    if (pop != nullptr) pop();
}

} // namespace cw::platform
