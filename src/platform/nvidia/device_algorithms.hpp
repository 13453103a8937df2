#pragma once

// Keeps our copies of CUB's kernels apart from any that the caller has.
#define THRUST_CUB_WRAPPED_NAMESPACE cw_vendor
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "platform/host/last_error.hpp"

namespace cw::platform {

template <class T>
void exclusive_sums(const Queue& queue, const T* terms, T* sums, int64_t count, void* scratch) {
    size_t bytes = 0;
    const auto scan = [&](void* memory) {
        check(cw_vendor::cub::DeviceScan::ExclusiveSum(memory, bytes, terms, sums, count,
                                                       static_cast<cudaStream_t>(queue.stream)),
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
    cw_vendor::cub::DoubleBuffer<T> key_buffers(keys.current, keys.spare);
    cw_vendor::cub::DoubleBuffer<T> payload_buffers(payloads.current, payloads.spare);
    size_t bytes = 0;
    const auto sort = [&](void* memory) {
        check(cw_vendor::cub::DeviceRadixSort::SortPairs(memory, bytes, key_buffers, payload_buffers,
                                                         static_cast<T>(count), 0, key_bits,
                                                         static_cast<cudaStream_t>(queue.stream)),
              "sorting");
    };
    forget_last_error();
    sort(nullptr);
    check_scratch(bytes, sort_scratch_bytes(count));
    sort(scratch);
    keys = {key_buffers.Current(), key_buffers.Alternate()};
    payloads = {payload_buffers.Current(), payload_buffers.Alternate()};
}

} // namespace cw::platform
