// The edge of the C API: no exception crosses it.
#pragma once

#include <cinttypes>
#include <memory>
#include <new>

#include "platform/host/device.hpp"
#include "platform/host/error.hpp"

namespace cw {
class Tuning;
}

struct cw_handle_state {
    cw::Device device;
    cw_device_info info;
    std::shared_ptr<const cw::Tuning> tuning; // null with no tuning file
};

namespace cw {

cw_status record_error(cw_status status, const char* function, const char* message) noexcept;
void record_instance(const char* name) noexcept;
void record_explained_problem(std::string problem);

template <class Body>
cw_status guarded(const char* function, const Body& body) noexcept {
    try {
        body();
        return CW_SUCCESS;
    } catch (const Error& error) {
        return record_error(error.status, function, error.message);
    } catch (const std::bad_alloc&) {
        return record_error(CW_OUT_OF_MEMORY, function, "the host is out of memory");
    } catch (const std::exception& error) {
        return record_error(CW_INTERNAL_ERROR, function, error.what());
    }
}

template <class T>
T* not_null(T* pointer, const char* name) {
    if (pointer == nullptr) fail(CW_INVALID_ARGUMENT, "%s is null", name);
    return pointer;
}

inline const Device& device_of(cw_handle handle) { return not_null(handle, "handle")->device; }

// The same, for calls that need the device to exist.
inline const Device& live_device_of(cw_handle handle) {
    const Device& device = device_of(handle);
    if (device.index < 0) fail(CW_NO_DEVICE, "handle is offline: it only answers queries");
    return device;
}

// The output of a list function: keeps what fits, counts everything.
template <class Entry>
class Listing {
  public:
    Listing(Entry* entries, size_t capacity, size_t* count)
        : entries_(entries), capacity_(capacity), count_(not_null(count, "count")) {
        if (entries == nullptr && capacity != 0) {
            fail(CW_INVALID_ARGUMENT, "the list is null but its capacity is %zu", capacity);
        }
        *count_ = 0;
    }

    void add(const Entry& entry) {
        if (*count_ < capacity_) entries_[*count_] = entry;
        ++*count_;
    }

  private:
    Entry* entries_;
    size_t capacity_;
    size_t* count_;
};

} // namespace cw
