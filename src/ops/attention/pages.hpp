// A cache of keys and values in pages.
#pragma once

#include "tile/divisor.hpp"
#include "tile/sequences/indices.hpp"

namespace cw::attention {

// The rows that are sure to lie in one page.
constexpr int page_granule = 16;

struct PageTable {
    const int32_t* numbers;
    int64_t sequence_stride;
    int64_t column_stride;
    Divisor page_size;
    int pages; // of the cache. With no table, each sequence's rows count as one
    bool is_present;

    [[nodiscard]] CW_HOST_DEVICE bool present() const { return is_present; }
    [[nodiscard]] CW_DEVICE bool has(int page) const { return in_range(page, pages); }

    // Unchecked, so that nothing waits for the load here.
    [[nodiscard]] CW_DEVICE int at(int sequence, int column) const {
        return load_constant<int32_t>(numbers + (sequence * sequence_stride + column * column_stride));
    }
    [[nodiscard]] CW_DEVICE int page_of(int sequence, int key) const {
        return present() ? at(sequence, page_size.divide(key).quotient) : sequence;
    }
    [[nodiscard]] CW_DEVICE int row_of(int key) const { return present() ? page_size.divide(key).remainder : key; }
};

CW_DEVICE bool is_usable_scale(float scale) { return scale > 0 && scale <= 0x1.FFFFFEp127F; }

} // namespace cw::attention
