#pragma once

#include "dispatch/table.hpp"
#include "ops/embedding/matrix.hpp"
#include "ops/embedding/request_faults.hpp"
#include "ops/embedding/tables.hpp"

namespace cw::embedding {

// At least four groups share a long bag, so this keeps the share of each within an int.
constexpr int64_t most_pooled_indices = 8'000'000'000;

struct Lookup {
    Tables tables;
    Bags bags;
    Strided<float> index_weights;
    Matrix out;
    cw_pooling pooling;
    bool is_strict;

    [[nodiscard]] StrictCheck strict_check(int64_t lookup_blocks) const {
        const bool counts = is_strict && tables.bad_count != nullptr;
        const auto blocks = counts ? static_cast<int>(clamped(bags.index_count / 4096, 1, 64)) : 0;
        const Strided<int32_t> edges = pooling != CW_POOLING_NONE ? tables.column_offsets : Strided<int32_t>{};
        return {bags, tables.remap, edges, tables.bad_count, tables.columns, blocks, lookup_blocks};
    }

    [[nodiscard]] bool empty() const {
        return tables.columns == 0 || (pooling == CW_POOLING_NONE ? bags.index_count : bags.count) == 0;
    }
    [[nodiscard]] std::string summary() const;
};

struct Remapping {
    Bags bags;
    Remap remap;
    Integers out;
    int64_t* bad_count;

    [[nodiscard]] bool empty() const { return bags.index_count == 0; }
    [[nodiscard]] std::string summary() const;
};

struct BoundsCheck {
    Bags bags;
    Strided<int64_t> rows;
    int64_t* warning; // null if nothing is to be reported
    cw_bounds_mode mode;

    [[nodiscard]] CW_HOST_DEVICE bool repairs() const { return mode != CW_BOUNDS_FATAL; }
    [[nodiscard]] bool empty() const { return bags.count == 0 && mode == CW_BOUNDS_IGNORE; }
    [[nodiscard]] std::string summary() const;
};

// Either way between floats and stored rows.
struct Conversion {
    Matrix values;
    uintptr_t table;
    int64_t rows;
    int64_t stride;
    int padded_bytes;
    int dimension;
    RowFormat format;
    Fp8Format fp8;
    float fp8_limit;

    [[nodiscard]] bool empty() const { return rows == 0 || dimension == 0; }
    [[nodiscard]] std::string summary() const;
};

void add_lookup_instances(Table<Lookup>& table);
void add_remap_instances(Table<Remapping>& table);
void add_bounds_instances(Table<BoundsCheck>& table);
void add_quantize_instances(Table<Conversion>& table);
void add_dequantize_instances(Table<Conversion>& table);

} // namespace cw::embedding
