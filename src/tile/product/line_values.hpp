// A value for each row, or each column, of a product: scales, zero points, integer biases.
#pragma once

#include "tile/product/epilogue.hpp"

namespace cw {

template <class T>
struct LineValues {
    const T* data;  // null in a query, whether present or not
    int64_t stride; // 0 if one value serves every line
    bool present;

    [[nodiscard]] CW_HOST_DEVICE bool has_chunks() const { return stride == 1 && is_aligned(data, chunk_bytes); }

    [[nodiscard]] CW_DEVICE T at(int64_t line) const { return load_constant<T>(data + line * stride); }

    // For a run that starts at line `first` and goes over `count` lines; the rest of it repeats the last.
    [[nodiscard]] CW_DEVICE Vector<T, Run::length> for_run(int64_t first, int count) const {
        using Values = Vector<T, Run::length>;
        if (count == Run::length && has_chunks() && first % 4 == 0) return load_constant<Values>(data + first);
        Values values;
        const T* value = data + first * stride;
        CW_UNROLL
        for (int index = 0; index < Run::length; ++index) {
            values[index] = load_constant<T>(value);
            value += index + 1 < count ? stride : 0;
        }
        return values;
    }
};

} // namespace cw
