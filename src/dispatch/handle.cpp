#include "dispatch/boundary.hpp"
#include "platform/runtime.hpp"

namespace cw {
namespace {

cw_handle make_handle(Device described) {
    auto* handle = new cw_handle_state{std::move(described), {}};
    const Device& device = handle->device;
    handle->info = {device.name.c_str(), device.architecture.c_str(), device.index,       device.compute_units,
                    device.wave_size(),  device.shared_bytes,         device.cache_bytes, device.memory_bytes};
    return handle;
}

} // namespace
} // namespace cw

using namespace cw;

cw_status cw_device_count(int32_t* count) {
    return guarded(__func__, [&] {
        *not_null(count, "count") = 0;
        *count = platform::device_count();
    });
}

cw_status cw_create(cw_handle* handle, int32_t device_index) {
    return guarded(__func__, [&] {
        not_null(handle, "handle");
        const int count = platform::device_count();
        if (device_index < 0 || device_index >= count) {
            fail(CW_INVALID_ARGUMENT, "device_index is %d: it must be 0 to %d", device_index, count - 1);
        }
        *handle = make_handle(platform::open_device(device_index));
    });
}

cw_status cw_create_offline(cw_handle* handle, const char* architecture, int32_t compute_units,
                            int32_t shared_memory_bytes) {
    return guarded(__func__, [&] {
        constexpr int least_shared_bytes = 64 * 1024; // what the general instances may assume
        not_null(handle, "handle");
        if (compute_units < 1 || compute_units > Device::most_compute_units) {
            fail(CW_INVALID_ARGUMENT, "compute_units is %d: it must be 1 to %d", compute_units,
                 Device::most_compute_units);
        }
        if (shared_memory_bytes < least_shared_bytes) {
            fail(CW_INVALID_ARGUMENT, "shared_memory_bytes is %d: it must be at least %d", shared_memory_bytes,
                 least_shared_bytes);
        }
        *handle =
            make_handle(describe_device(not_null(architecture, "architecture"), compute_units, shared_memory_bytes));
    });
}

void cw_destroy(cw_handle handle) { delete handle; }

const cw_device_info* cw_get_device_info(cw_handle handle) { return handle != nullptr ? &handle->info : nullptr; }
