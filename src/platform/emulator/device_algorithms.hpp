#pragma once

#include <algorithm>
#include <cstring>
#include <numeric>

#include "platform/emulator/stream.hpp"

namespace cw::platform {

// Both spoil all the scratch memory that a vendor's routine may, so that tests show a caller that reserves too little.

template <class T>
void exclusive_sums(const Queue& queue, const T* terms, T* sums, int64_t count, void* scratch) {
    emulator::submit(queue.stream, [=] {
        std::memset(scratch, 0xA5, scan_scratch_bytes(count));
        std::exclusive_scan(terms, terms + count, sums, T{0});
    });
}

template <class T>
void sort_pairs(const Queue& queue, SortBuffers<T>& keys, SortBuffers<T>& payloads, int64_t count, int key_bits,
                void* scratch) {
    emulator::submit(queue.stream, [=] {
        std::memset(scratch, 0xA5, sort_scratch_bytes(count));
        const T mask = ~T{0} >> (8 * sizeof(T) - key_bits);
        std::vector<std::pair<T, int64_t>> order(count);
        for (int64_t index = 0; index < count; ++index) order[index] = {keys.current[index] & mask, index};
        std::sort(order.begin(), order.end());
        for (int64_t index = 0; index < count; ++index) {
            keys.spare[index] = keys.current[order[index].second];
            payloads.spare[index] = payloads.current[order[index].second];
        }
    });
    std::swap(keys.current, keys.spare);
    std::swap(payloads.current, payloads.spare);
}

} // namespace cw::platform
