// Checks that attention and appending share.
#pragma once

#include <cinttypes>

#include "dispatch/views.hpp"
#include "ops/attention/problem.hpp"

namespace cw::attention {

constexpr std::array<cw_dtype, 7> cache_types = {CW_F16,     CW_BF16,         CW_F32,         CW_F8_E4M3,
                                                 CW_F8_E5M2, CW_F8_E4M3_FNUZ, CW_F8_E5M2_FNUZ};

// `row_axis` counts from the end; the axes after it that the tensor lacks have size 1.
inline View view_of(const Argument& tensor, int row_axis = -2) {
    return chained_view(tensor, {row_axis - 2, row_axis - 1, row_axis, row_axis + 1});
}

inline Argument integers(const Checks& checks, const char* name, const cw_tensor& view) {
    return checks.optional_input(name, view).type(CW_I32).rank(1).contiguous();
}

inline PackedIntegers packed_integers(const Argument& argument) {
    return {static_cast<const int32_t*>(argument.data()), argument.present()};
}

// Both take an argument that may be absent.
inline PageTable page_table_of(const Argument& table, const Argument& cache, int64_t batches) {
    table.type(CW_I32).rank(2).axis_size(0, batches, "the batch");
    const int64_t page_size = cache.size(2);
    check_limit("the number of pages", cache.size(0), INT32_MAX);
    if (!table.present()) return {.pages = static_cast<int>(std::max(batches, cache.size(0)))};
    if (table.size(1) > 1 && page_size % page_granule != 0) {
        fail(CW_INVALID_ARGUMENT, "%s.sizes[2] is %" PRId64 ": the size of a page must be a multiple of 16",
             cache.name(), page_size);
    }
    check_limit("the size of a page", page_size, most_rows);
    check_limit("page_table.sizes[1]", table.size(1), most_rows / std::max<int64_t>(page_size, 1));
    return {static_cast<const int32_t*>(table.data()),
            table.stride(0),
            table.stride(1),
            Divisor::of(static_cast<int>(page_size)),
            static_cast<int>(cache.size(0)),
            true};
}

inline View cache_scales_of(const Argument& scales, const Argument& cache, int64_t batches) {
    scales.type(CW_F32).rank(0, 2);
    if (scales.present() && !is_float8(cache.dtype()))
        fail(CW_INVALID_ARGUMENT, "%s is given but %s is not of fp8", scales.name(), cache.name());
    if (scales.size(-1) != 1) scales.axis_size(-1, cache.size(1), "the key heads, or 1");
    if (scales.size(-2) != 1) scales.axis_size(-2, batches, "the batch, or 1");
    return view_of(scales, 0);
}

} // namespace cw::attention
