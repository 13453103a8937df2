#include <algorithm>
#include <cstdlib>

#include "dispatch/boundary.hpp"
#include "dispatch/tuning.hpp"
#include "platform/host/runtime.hpp"

namespace cw {
namespace {

std::shared_ptr<const Tuning> tuning_for(const Device& device) {
    const char* path = std::getenv("CROSSWAVE_TUNING_FILE");
    if (path == nullptr || *path == '\0') return nullptr;
    auto tuning = std::make_shared<const Tuning>(Tuning::read(path));
    const auto& entries = tuning->entries();
    const bool has_card = std::ranges::any_of(entries, [&](const auto& entry) {
        return entry.first.architecture == device.architecture && entry.first.compute_units == device.compute_units;
    });
    if (!has_card && !entries.empty()) {
        const Tuning::Key& other = entries.begin()->first;
        fail(CW_INVALID_ARGUMENT,
             "tuning file %.200s is for other cards, such as %.32s with %d compute units, and this is %s with %d: "
             "tune on this card too, or unset CROSSWAVE_TUNING_FILE",
             path, other.architecture.c_str(), other.compute_units, device.architecture.c_str(), device.compute_units);
    }
    return tuning;
}

cw_handle make_handle(Device described) {
    std::shared_ptr<const Tuning> tuning = tuning_for(described);
    auto* handle = new cw_handle_state{std::move(described), {}, std::move(tuning)};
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
