#include "ops/sparse/algorithms.hpp"

#include <bit>

#include "platform/host/device_algorithms.hpp"

namespace cw::sparse {
namespace {

template <class T>
void sort_as(const Queue& queue, SortArrays& arrays, int64_t count, int key_bits, void* scratch) {
    const auto typed = [](const Indices& indices) { return static_cast<T*>(indices.data); };
    platform::SortBuffers<T> keys{typed(arrays.keys), typed(arrays.spare_keys)};
    platform::SortBuffers<T> payloads{typed(arrays.payloads), typed(arrays.spare_payloads)};
    platform::sort_pairs(queue, keys, payloads, count, key_bits, scratch);
    if (keys.current != arrays.keys.data) std::swap(arrays.keys, arrays.spare_keys);
    if (payloads.current != arrays.payloads.data) std::swap(arrays.payloads, arrays.spare_payloads);
}

} // namespace

size_t sort_scratch_bytes(int64_t count) { return platform::sort_scratch_bytes(count); }
size_t scan_scratch_bytes(int64_t count) { return platform::scan_scratch_bytes(count); }

void sort_by_key(const Queue& queue, SortArrays& arrays, int64_t count, int64_t largest_key, void* scratch) {
    const auto key_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(largest_key) | 1U));
    (arrays.keys.is_wide() ? sort_as<uint64_t> : sort_as<uint32_t>)(queue, arrays, count, key_bits, scratch);
}

void exclusive_sums(const Queue& queue, const int64_t* terms, int64_t* sums, int64_t count, void* scratch) {
    platform::exclusive_sums(queue, terms, sums, count, scratch);
}

} // namespace cw::sparse
