// From an index to the address of its row: the bounds checks, the remapping and the cache.
// The tables' description lives on the device and is trusted no more than the indices are.
#pragma once

#include "ops/embedding/remap.hpp"
#include "ops/embedding/row_piece.hpp"

namespace cw::embedding {

struct Blob {
    uintptr_t address;
    int64_t bytes;
};

struct RowCache {
    uintptr_t address;
    int64_t slots;
    int64_t stride;
    int64_t row_bytes;
    Integers locations;
};

// One feature's table, checked: every one of its rows lies within its blob.
struct Feature {
    uintptr_t first_row;
    int64_t direct_rows; // an index below this is its own row, and is not cached
    int64_t rows;
    int64_t original_rows;
    Range remap;
    RowFormat format;
    uint32_t stride;
    bool cached;
};

// A feature's part of a pooled row. It has no columns if its offsets are out of order or outside the row.
struct Columns {
    int first;
    int count;
};

struct Tables {
    Blob device_blob;
    Blob host_blob;
    Strided<int32_t> placements;
    Strided<int64_t> offsets;
    Strided<uint8_t> row_types;
    Strided<int32_t> column_offsets;
    Strided<int64_t> rows;
    Strided<int64_t> original_rows;
    Remap remap;
    RowCache cache;
    Fp8Format fp8;
    int row_alignment;
    int columns; // of a row of the output, without any scales and biases
    bool reads_row_zero;
    int64_t* bad_count;

    CW_DEVICE void count_bad() const { add_to_counter(bad_count, 1); }

    [[nodiscard]] CW_DEVICE Columns columns_of(int64_t feature) const {
        const int first = column_offsets[feature];
        const int end = column_offsets[feature + 1];
        return first >= 0 && first < end && end <= columns ? Columns{first, end - first} : Columns{};
    }

    // The offset at which a table ends, if `rows` does not say: that of the next in its blob. The whole wave calls
    // this.
    template <int WaveSize>
    [[nodiscard]] CW_DEVICE int64_t end_of(int64_t feature, int64_t features) const {
        int64_t end = INT64_MAX;
        if (rows.data != nullptr) return end;
        const auto is_on_device = [&](int64_t table) CW_INLINE_LAMBDA {
            return placements.value_or(table, CW_PLACEMENT_DEVICE) == CW_PLACEMENT_DEVICE;
        };
        CW_NO_UNROLL
        for (int64_t other = lane_index<WaveSize>(); other < features; other += WaveSize) {
            if (offsets[other] > offsets[feature] && is_on_device(other) == is_on_device(feature)) {
                end = smaller(end, offsets[other]);
            }
        }
        return lane_reduce<WaveSize>(end, [](int64_t first, int64_t second) { return smaller(first, second); });
    }

    // A table of an unknown type, or outside its blob, has no rows.
    [[nodiscard]] CW_DEVICE Feature open(int64_t feature, int dimension, int64_t end) const {
        const int placement = placements.value_or(feature, CW_PLACEMENT_DEVICE);
        const int64_t offset = offsets[feature];
        const cw_row_type type = row_types[feature];
        const int64_t claimed_rows = larger<int64_t>(0, rows.value_or(feature, INT64_MAX));
        const Range range = remap.range_of(feature);
        const bool array_bounds = remap.kind == Remap::Kind::array && range.length() != 0;
        const int64_t originals =
            larger<int64_t>(0, original_rows.value_or(feature, array_bounds ? range.length() : INT64_MAX));

        const Blob blob = placement == CW_PLACEMENT_DEVICE ? device_blob : host_blob;
        const int bytes = row_bytes(type, dimension);
        const auto stride = round_up(static_cast<uint32_t>(larger(bytes, 1)), row_alignment);
        const bool exists = element_bits(type) != 0 && dimension != 0 && is_below(offset, blob.bytes);
        const int64_t room = exists ? smaller(blob.bytes, end) - offset : 0;
        const bool fits = claimed_rows <= UINT32_MAX && claimed_rows * stride <= room; // spares a long division

        const uintptr_t first_row = blob.address + offset;
        const int misalignment = wide_alignment(type) - 1;
        const bool cached = placement == CW_PLACEMENT_HOST_CACHED && cache.slots != 0 && bytes <= cache.row_bytes;
        const uint64_t steps = first_row | stride | (cached ? cache.address | cache.stride | cache.row_bytes : 0);
        const int64_t stored = fits ? claimed_rows : smaller(claimed_rows, room / stride);
        return {first_row, cached || range.length() != 0 ? 0 : smaller(stored, originals),
                stored,    originals,
                range,     {type, bytes, (steps & misalignment) == 0},
                stride,    cached};
    }

    // 0 if there is no row to read. A bad index `counts` once, however many passes meet it.
    [[nodiscard]] CW_DEVICE uintptr_t row_address(const Feature& feature, int64_t index, int64_t position,
                                                  bool counts) const {
        const auto stored_address = [&]() CW_INLINE_LAMBDA {
            return feature.first_row + static_cast<uint64_t>(index) * feature.stride;
        };
        if (is_below(index, feature.direct_rows)) return stored_address();

        bool bad = false;
        const auto check = [&](int64_t bound) CW_INLINE_LAMBDA {
            if (index == pruned || is_below(index, bound)) return;
            bad = true;
            index = reads_row_zero && bound != 0 ? 0 : pruned;
        };
        check(feature.original_rows);
        if (index != pruned) index = remap.row_of(feature.remap, index);
        check(feature.rows);

        uintptr_t address = index != pruned ? stored_address() : 0;
        if (feature.cached && address != 0) {
            const int64_t slot = cache.locations[position];
            if (is_below(slot, cache.slots)) {
                address = cache.address + slot * cache.stride;
            } else if (slot != -1) {
                bad = true;
            }
        }
        if (bad && counts) count_bad();
        return address;
    }
};

} // namespace cw::embedding
