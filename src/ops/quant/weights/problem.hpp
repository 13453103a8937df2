// The problems of packing and unpacking, and the check of a descriptor.
#pragma once

#include "crosswave/quant.h"
#include "dispatch/arguments.hpp"
#include "dispatch/table.hpp"
#include "tile/floats.hpp"
#include "tile/product/packed_weights.hpp"

namespace cw::quant {

// Of any type; absent if it has none.
struct StoredMatrix {
    void* data;
    cw_dtype dtype;
    int64_t row_stride;
    int64_t column_stride;

    [[nodiscard]] CW_HOST_DEVICE bool present() const { return dtype != CW_NONE; }

    template <class T>
    [[nodiscard]] CW_DEVICE T& at(int64_t row, int64_t column = 0) const {
        return static_cast<T*>(data)[row * row_stride + column * column_stride];
    }
    [[nodiscard]] CW_DEVICE AnyFloats floats_at(int64_t row, int64_t column) const {
        return AnyFloats{data, dtype} + (row * row_stride + column * column_stride);
    }
};

struct Packing {
    PackedWeights packed; // the device chooses its layout
    cw_weight_format format;
    int64_t groups; // with no padding
    StoredMatrix qweight;
    StoredMatrix scales;
    StoredMatrix zeros;
    StoredMatrix g_idx;
    StoredMatrix skipped;
    int64_t* bad_count;

    [[nodiscard]] static bool empty() { return false; } // the count of skipped rows is always written
    [[nodiscard]] std::string summary() const;
};

struct Unpacking {
    PackedWeights packed;
    int64_t groups;
    StoredMatrix weights;
    StoredMatrix qweight;
    StoredMatrix scales;
    StoredMatrix zeros;
    StoredMatrix g_idx;

    [[nodiscard]] static bool empty() { return false; }
    [[nodiscard]] std::string summary() const;
};

// Fails unless the descriptor is one that this release makes, and `packed` can be its bytes.
PackedWeights checked_weights(const cw_packed_weights& descriptor, const Argument& packed);
std::string summary_of(const PackedWeights& weights);

void add_packing_instances(Table<Packing>& table);
void add_unpacking_instances(Table<Unpacking>& table);

} // namespace cw::quant
