#pragma once

#include "dispatch/table.hpp"
#include "ops/attention/problem.hpp"

namespace cw::attention {

struct Append {
    int batches;
    int heads; // 0 with no queries
    int key_heads;
    Spans tokens;
    View q;
    View k;
    View v;
    View q_out;
    View k_cache;
    View v_cache;
    View k_scale;
    View v_scale;

    PackedIntegers lengths;
    PageTable pages;
    int64_t capacity; // of a sequence, or with slots of the whole cache
    Indices slots;
    Indices positions;

    Matrix cos;
    Matrix sin;
    bool interleaved;
    bool queries_together;

    int32_t* new_lengths;
    int64_t* bad_count;

    // In the tensors, which hold the sequences one after another, or side by side.
    [[nodiscard]] CW_HOST_DEVICE int64_t token_count() const {
        return int64_t{tokens.packed() ? 1 : batches} * tokens.rows;
    }
    [[nodiscard]] bool empty() const { return batches == 0; }
    [[nodiscard]] std::string summary() const;
};

void add_append_instances(Table<Append>& table);

} // namespace cw::attention
