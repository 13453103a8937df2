#include "dispatch/operation.hpp"

#include <algorithm>
#include <map>

#include "dispatch/tuning.hpp"

namespace cw {
namespace {

// Filled while the library loads, and only read afterwards.
std::map<std::string_view, const ListedOperation*>& operations() {
    static std::map<std::string_view, const ListedOperation*> by_name;
    return by_name;
}

} // namespace

ListedOperation::ListedOperation(const char* name) : name_(name) { operations()[name] = this; }

void read_args(void* ours, size_t our_size, size_t first_size, const void* theirs) {
    constexpr size_t largest_believable_size = 16384;
    const size_t their_size = *static_cast<const size_t*>(not_null(theirs, "args"));
    if (their_size < first_size || their_size > largest_believable_size) {
        fail(CW_INVALID_ARGUMENT, "args.struct_size is %zu, not %zu: call the operation's args_init function first",
             their_size, our_size);
    }
    const auto* bytes = static_cast<const char*>(theirs);
    const size_t common = std::min(our_size, their_size);
    if (std::any_of(bytes + common, bytes + their_size, [](char byte) { return byte != 0; })) {
        fail(CW_UNSUPPORTED, "args.struct_size is %zu, and it sets a field that this library, version %s, lacks",
             their_size, cw_version());
    }
    std::memcpy(ours, theirs, common);
}

void check_workspace(const void* workspace, size_t bytes) {
    if (bytes == 0) return;
    if (workspace == nullptr) fail(CW_INVALID_ARGUMENT, "workspace is null but workspace_bytes is %zu", bytes);
    if (reinterpret_cast<uintptr_t>(workspace) % CW_WORKSPACE_ALIGNMENT != 0) {
        fail(CW_INVALID_ARGUMENT, "workspace is %p: it must be aligned to %d bytes", workspace, CW_WORKSPACE_ALIGNMENT);
    }
}

const char* tuned_instance(cw_handle handle, const char* operation, const std::string& problem) {
    if (handle->tuning == nullptr) return nullptr;
    const Device& device = handle->device;
    return handle->tuning->instance_for({device.architecture, device.compute_units, operation, problem});
}

} // namespace cw

using namespace cw;

cw_status cw_list_operations(const char** names, size_t capacity, size_t* count) {
    return guarded(__func__, [&] {
        Listing<const char*> listing(names, capacity, count);
        for (const auto& [name, operation] : operations()) listing.add(operation->name());
    });
}

cw_status cw_list_instances(cw_handle handle, const char* operation, const char** names, size_t capacity,
                            size_t* count) {
    return guarded(__func__, [&] {
        const Device& device = device_of(handle);
        const auto found = operations().find(not_null(operation, "operation"));
        if (found == operations().end()) {
            fail(CW_INVALID_ARGUMENT, "operation is \"%.100s\": this build has none of that name", operation);
        }
        Listing<const char*> listing(names, capacity, count);
        found->second->list_instances(device, listing);
    });
}
