#pragma once

#include "dispatch/table.hpp"
#include "ops/moe/epilogue.hpp"
#include "tile/product/sources.hpp"

namespace cw::moe {

// The rows of a, or of a copy of them in the list's order. Strides are in elements.
struct InputRows {
    AnyFloats first;
    int64_t token_stride;
    int64_t slot_stride;
    int64_t entry_stride;
    int64_t k_stride;
    int depth;

    // For 16-bit rows.
    [[nodiscard]] CW_HOST_DEVICE bool has_chunks() const {
        return k_stride == 1 && is_aligned(first.data, chunk_bytes) &&
               (token_stride | slot_stride) % per_chunk<Half> == 0;
    }
    [[nodiscard]] CW_DEVICE int64_t offset_of(Pair pair, int entry) const {
        return pair.token() * token_stride + pair.slot() * slot_stride + entry * entry_stride;
    }
};

struct Product {
    SortedList list;
    InputRows a;
    MatrixView weight; // the batch is the expert
    MatrixView gate;   // `weight` again, if there is no gate
    TermEpilogue epilogue;
    BadCount bad;
    bool combines; // d has a row a token
    bool accumulates;
    bool allows_atomics;

    [[nodiscard]] bool empty() const {
        return list.tokens == 0 || epilogue.columns == 0 || (list.top_k == 0 && !combines);
    }
    [[nodiscard]] std::string summary() const;
};

void add_wgmma_instances(Table<Product>& table);
void add_tiled_instances(Table<Product>& table);
void add_general_instances(Table<Product>& table);

} // namespace cw::moe
