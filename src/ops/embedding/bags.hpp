// A request's indices and offsets. Whatever they hold, the positions that come from them lie within the indices.
#pragma once

#include "tile/sequences/indices.hpp"

namespace cw::embedding {

constexpr int64_t pruned = -1;

struct Range {
    int64_t begin;
    int64_t end;

    [[nodiscard]] CW_HOST_DEVICE int64_t length() const { return end - begin; }

    // One of the consecutive pieces of at most `size` items; those past the end are empty.
    [[nodiscard]] CW_HOST_DEVICE Range piece(int64_t index, int64_t size) const {
        const int64_t first = smaller(begin + index * size, end);
        return {first, smaller(first + size, end)};
    }
};

template <class T>
struct Strided {
    const T* data;
    int64_t stride;

    [[nodiscard]] CW_HOST_DEVICE T operator[](int64_t index) const { return data[index * stride]; }
    [[nodiscard]] CW_HOST_DEVICE T value_or(int64_t index, T fallback) const {
        return data != nullptr ? (*this)[index] : fallback;
    }
};

// A vector of i32 or i64. Reading has no branch on the width, so several loads can be in flight: an i32 is loaded
// twice, and its second copy supplies the sign.
struct Integers {
    char* data;
    int64_t stride_bytes;
    uint32_t high_offset; // 4 for i64, and 0 for i32
    int sign_shift;       // 0 for i64, and 31 for i32

    struct Words {
        uint32_t low;
        int32_t high;
    };

    [[nodiscard]] CW_HOST_DEVICE bool is_wide() const { return high_offset != 0; }

    [[nodiscard]] CW_HOST_DEVICE Words fetch(int64_t index) const {
        const char* element = data + index * stride_bytes;
        return {*reinterpret_cast<const uint32_t*>(element), *reinterpret_cast<const int32_t*>(element + high_offset)};
    }

    [[nodiscard]] CW_HOST_DEVICE int64_t join(Words words) const {
        return bit_cast<int64_t>(Words{words.low, words.high >> sign_shift});
    }

    [[nodiscard]] CW_HOST_DEVICE int64_t operator[](int64_t index) const { return join(fetch(index)); }

    [[nodiscard]] CW_HOST_DEVICE bool holds(int64_t value) const {
        return is_wide() || value == static_cast<int32_t>(value);
    }

    CW_HOST_DEVICE void set(int64_t index, int64_t value) const {
        char* element = data + index * stride_bytes;
        if (is_wide()) {
            *reinterpret_cast<int64_t*>(element) = value;
        } else {
            *reinterpret_cast<int32_t*>(element) = static_cast<int32_t>(value);
        }
    }
};

CW_HOST_DEVICE bool is_below(int64_t index, int64_t count) {
    return static_cast<uint64_t>(index) < static_cast<uint64_t>(count);
}

struct Bags {
    Integers indices;
    Integers offsets;
    Strided<int32_t> batch_offsets; // if the features' batch sizes differ
    int64_t index_count;
    int64_t count;
    int64_t features;
    int64_t batch;
    bool takes_every_index; // the last offset reads as the number of indices

    [[nodiscard]] CW_HOST_DEVICE int64_t offset(int64_t bag) const {
        const int64_t given = offsets[bag];
        return takes_every_index && bag == count ? index_count : given;
    }

    [[nodiscard]] CW_HOST_DEVICE int64_t feature_start(int64_t feature) const {
        const int64_t bag = batch_offsets.data != nullptr ? clamped(batch_offsets[feature], 0, count) : feature * batch;
        return offset(bag);
    }

    // The feature whose bags hold a position: -1 before the first, and `features` after the last.
    [[nodiscard]] CW_HOST_DEVICE int64_t feature_at(int64_t position) const {
        int64_t below = -1;
        for (int64_t above = features + 1; above - below > 1;) {
            const int64_t middle = (below + above) >> 1;
            (feature_start(middle) <= position ? below : above) = middle;
        }
        return below;
    }
};

} // namespace cw::embedding
