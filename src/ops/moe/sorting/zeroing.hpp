// The rows that sorting clears on the side, in blocks of its own launch.
#pragma once

#include "platform/device/instructions.hpp"
#include "tile/arithmetic.hpp"

namespace cw::moe {

// A unit is the widest store that the rows allow. Rows that follow each other in memory are cleared as one.
struct Zeroing {
    static constexpr int units_a_piece = 1024;

    char* data;
    int64_t row_units;
    int64_t row_stride; // in bytes, as is the next
    int64_t unit_stride;
    int unit_bytes;
    bool is_one_run;

    // Strides are in elements, and 0 for an axis of size 1.
    static Zeroing make(void* data, int element_bytes, int64_t width, int64_t row_stride, int64_t column_stride) {
        char* const first = static_cast<char*>(data);
        const int64_t pitch = row_stride * element_bytes;
        if (column_stride > 1) return {first, width, pitch, column_stride * element_bytes, element_bytes, false};
        const int64_t row_bytes = width * element_bytes;
        const int64_t together = reinterpret_cast<intptr_t>(data) | row_bytes | pitch | chunk_bytes;
        const auto unit = static_cast<int>(together & -together);
        return {first, row_bytes / unit, pitch, unit, unit, pitch == row_bytes};
    }

    [[nodiscard]] CW_HOST_DEVICE int64_t pieces(int rows) const {
        return is_one_run ? divide_up(rows * row_units, units_a_piece) : rows * divide_up(row_units, units_a_piece);
    }

    // By a block of `threads`.
    CW_DEVICE void clear(int64_t piece, int rows, int threads) const {
        const int64_t row = is_one_run ? 0 : piece % rows;
        const int64_t first = (is_one_run ? piece : piece / rows) * units_a_piece;
        const int count = within_tile((is_one_run ? rows : 1) * row_units - first, units_a_piece);
        char* const start = data + row * row_stride + first * unit_stride;
        CW_NO_UNROLL
        for (int unit = thread_index(); unit < count; unit += threads) clear_unit(start + unit * unit_stride);
    }

  private:
    CW_DEVICE void clear_unit(char* address) const {
        if (unit_bytes == chunk_bytes) return store(address, Chunk{});
        if (unit_bytes == 8) return store(address, uint64_t{0});
        if (unit_bytes == 4) return store(address, uint32_t{0});
        if (unit_bytes == 2) return store(address, uint16_t{0});
        store(address, uint8_t{0});
    }
};

} // namespace cw::moe
