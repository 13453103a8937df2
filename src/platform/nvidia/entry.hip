#include "platform/host/hip.hpp"
#include "platform/host/launch.hpp"

namespace cw::platform {
namespace {

void allow_shared_memory(Entry& entry, int device_index) {
    constexpr int allowed_by_default = 48 * 1024;
    const uint64_t device = device_index < 64 ? uint64_t{1} << device_index : 0;
    if (entry.shared_bytes <= allowed_by_default || (entry.prepared_devices & device) != 0) return;
    check(cudaFuncSetAttribute(entry.function, cudaFuncAttributeMaxDynamicSharedMemorySize, entry.shared_bytes),
          "raising a kernel's shared memory");
    entry.prepared_devices |= device;
}

} // namespace

void launch_entry(const Queue& queue, Entry& entry, Grid grid, void** arguments) {
    allow_shared_memory(entry, queue.device.index);

    cudaLaunchAttribute attributes[2] = {};
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
    config.blockDim = dim3(entry.threads);
    config.dynamicSmemBytes = entry.shared_bytes;
    config.stream = static_cast<cudaStream_t>(queue.stream);
    config.attrs = attributes;
    if (queue.device.has(feature::wgmma)) {
        // Hides the launch behind the end of the kernel before it.
        attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
        attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (grid.cluster > 1) {
        attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
        attributes[config.numAttrs++].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
    }
    check(cudaLaunchKernelExC(&config, entry.function, arguments), "launching a kernel");
}

} // namespace cw::platform
