#pragma once

#include "platform/amd/old_headers.hpp"
#include "platform/host/last_error.hpp"

// rocPRIM's headers use these without including them.
#include <cstring>
#include <iostream>

#include <rocprim/device/device_radix_sort.hpp>
#include <rocprim/device/device_scan.hpp>

namespace cw::platform {

template <class T>
void exclusive_sums(const Queue& queue, const T* terms, T* sums, int64_t count, void* scratch) {
    size_t bytes = 0;
    const auto scan = [&](void* memory) {
        check(rocprim::exclusive_scan(memory, bytes, terms, sums, T{0}, static_cast<size_t>(count), rocprim::plus<T>(),
                                      static_cast<hipStream_t>(queue.stream)),
              "scanning");
    };
    forget_last_error();
    scan(nullptr);
    check_scratch(bytes, scan_scratch_bytes(count));
    scan(scratch);
}

template <class T>
void sort_pairs(const Queue& queue, SortBuffers<T>& keys, SortBuffers<T>& payloads, int64_t count, int key_bits,
                void* scratch) {
    rocprim::double_buffer<T> key_buffers(keys.current, keys.spare);
    rocprim::double_buffer<T> payload_buffers(payloads.current, payloads.spare);
    size_t bytes = 0;
    const auto sort = [&](void* memory) {
        check(rocprim::radix_sort_pairs(memory, bytes, key_buffers, payload_buffers, static_cast<T>(count), 0, key_bits,
                                        static_cast<hipStream_t>(queue.stream)),
              "sorting");
    };
    forget_last_error();
    sort(nullptr);
    check_scratch(bytes, sort_scratch_bytes(count));
    sort(scratch);
    keys = {key_buffers.current(), key_buffers.alternate()};
    payloads = {payload_buffers.current(), payload_buffers.alternate()};
}

} // namespace cw::platform
