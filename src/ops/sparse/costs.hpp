// The terms that the family's cost estimates are made of, in microseconds.
#pragma once

#include "dispatch/rates.hpp"
#include "ops/sparse/problem.hpp"

namespace cw::sparse {

inline double memory_time(const Device& device, double bytes) { return bytes / rates_of(device).memory_bytes; }

inline double cache_time(const Device& device, double bytes) {
    return bytes / (rates_of(device).unit_load_bytes * device.compute_units);
}

// A cache moves 32 bytes at the least, so that is what an element costs if its neighbours are not wanted with it.
inline double bytes_moved(cw_dtype dtype, int64_t stride) {
    return std::min(32.0,
                    static_cast<double>(cw_dtype_size(dtype)) * static_cast<double>(std::max<int64_t>(stride, 1)));
}

inline double terms_of(const Product& product) {
    return static_cast<double>(product.a.entries) * static_cast<double>(product.c.batches * product.c.columns);
}

inline double least_time(const Device& device, const Product& product) {
    return memory_time(device, product.a.bytes() + product.b.bytes() + product.c.bytes());
}

// For kernels that pass over the matrix once for each column of c.
inline double time_by_columns(const Device& device, const Product& product) {
    const double term_bytes = product.a.values.bytes + 4 + bytes_moved(product.b.dtype, product.b.row_stride);
    return overlapped(least_time(device, product), cache_time(device, terms_of(product) * term_bytes));
}

// For kernels that add each term to c where it lies.
inline double time_with_atomics(const Device& device, const Product& product) {
    constexpr double bytes_an_atomic_is_worth = 32;
    return 2 * launch_cost + least_time(device, product) +
           cache_time(device, terms_of(product) * bytes_an_atomic_is_worth);
}

} // namespace cw::sparse
