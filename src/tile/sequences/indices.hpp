// Indices that lie on the device. The host cannot check them, so kernels do, and count the bad ones for the caller.
#pragma once

#include "crosswave/core.h"
#include "platform/device/instructions.hpp"
#include "tile/arithmetic.hpp"

namespace cw {

// [batch][index] of i32 or i64, with strides in elements; absent if it has no type.
struct Indices {
    void* data = nullptr;
    cw_dtype dtype = CW_NONE;
    int64_t stride = 0;
    int64_t batch_stride = 0;

    [[nodiscard]] CW_HOST_DEVICE bool present() const { return dtype != CW_NONE; }
    [[nodiscard]] CW_HOST_DEVICE bool is_wide() const { return dtype == CW_I64; }
    [[nodiscard]] CW_HOST_DEVICE int bytes() const { return is_wide() ? 8 : 4; }
    [[nodiscard]] bool is_packed_i32() const { return !is_wide() && stride == 1; }

    [[nodiscard]] CW_HOST_DEVICE Indices operator+(int64_t elements) const {
        return {static_cast<char*>(data) + elements * bytes(), dtype, stride, batch_stride};
    }

    [[nodiscard]] CW_DEVICE int64_t at(int64_t index, int64_t batch = 0) const {
        const int64_t offset = batch * batch_stride + index * stride;
        return is_wide() ? static_cast<const int64_t*>(data)[offset] : static_cast<const int32_t*>(data)[offset];
    }
    // The same, if nothing writes them during the launch.
    [[nodiscard]] CW_DEVICE int64_t constant_at(int64_t index) const {
        const void* address = (*this + index * stride).data;
        return is_wide() ? load_constant<int64_t>(address) : load_constant<int32_t>(address);
    }
    // For flags, which may also be bytes.
    [[nodiscard]] CW_DEVICE bool is_set(int64_t index) const {
        return (is_wide() || dtype == CW_I32 ? at(index) : static_cast<const uint8_t*>(data)[index * stride]) != 0;
    }

    CW_DEVICE void set(int64_t index, int64_t value) const {
        void* address = (*this + index * stride).data;
        is_wide() ? store(address, value) : store(address, static_cast<int32_t>(value));
    }
};

// For kernels that have no register to spare for a type or a stride.
struct PackedIntegers {
    const int32_t* data;
    bool is_present; // a query has no data

    [[nodiscard]] CW_HOST_DEVICE bool present() const { return is_present; }
    [[nodiscard]] CW_DEVICE int32_t at(int index) const { return data[index]; }
};

template <class Index>
CW_DEVICE bool in_range(Index index, Index count) {
    return static_cast<std::make_unsigned_t<Index>>(index) < static_cast<std::make_unsigned_t<Index>>(count);
}

// `counter` is the caller's `bad_count`, or null.
CW_DEVICE void add_to_counter(int64_t* counter, int64_t bad) {
    if (bad != 0 && counter != nullptr) atomic_add(counter, bad);
}

} // namespace cw
