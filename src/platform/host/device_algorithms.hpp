// Scans and sorts of integers across the whole device: rocPRIM's, CUB's, or on the emulator the standard library's.
// They never allocate or wait. Each instantiation of the sort takes many seconds to compile, so a family calls it from
// one file.
#pragma once

#include <cstddef>
#include <cstdint>

#include "platform/chips/build_configuration.hpp"
#include "platform/host/device.hpp"
#include "platform/host/error.hpp"

namespace cw::platform {

// The vendors' own size queries need a live device, which instance selection does not have. These bounds are generous,
// and each call checks them.
constexpr size_t scan_scratch_bytes(int64_t count) { return static_cast<size_t>(count) / 4 + (size_t{16} << 10); }
constexpr size_t sort_scratch_bytes(int64_t count) { return static_cast<size_t>(count) * 2 + (size_t{128} << 10); }

inline void check_scratch(size_t needed, size_t bound) {
    if (needed <= bound) return;
    fail(CW_INTERNAL_ERROR, "the vendor's scan or sort needs %zu bytes of scratch memory, not %zu", needed, bound);
}

// Two arrays of one length. A sort reads `current`, overwrites both, and points `current` at the result.
template <class T>
struct SortBuffers {
    T* current;
    T* spare;
};

// sums[i] = terms[0] + ... + terms[i - 1]. The arrays are distinct.
template <class T>
void exclusive_sums(const Queue& queue, const T* terms, T* sums, int64_t count, void* scratch);

// Stable. T is unsigned, and every key is below 2^key_bits.
template <class T>
void sort_pairs(const Queue& queue, SortBuffers<T>& keys, SortBuffers<T>& payloads, int64_t count, int key_bits,
                void* scratch);

} // namespace cw::platform

#if defined(CW_BACKEND_ROCM)
#include "platform/amd/device_algorithms.hpp"
#elif defined(CW_BACKEND_CUDA)
#include "platform/nvidia/device_algorithms.hpp"
#else
#include "platform/emulator/device_algorithms.hpp"
#endif
