#pragma once

#include "dispatch/table.hpp"
#include "ops/moe/routing.hpp"
#include "tile/floats.hpp"

namespace cw::moe {

struct Gating {
    TokenRows logits;
    TokenRows ids;
    TokenRows weights;
    int64_t tokens;
    int experts;
    int top_k;
    bool renormalizes;
    cw_moe_scoring scoring;
    AnyFloats bias;
    int64_t bias_stride;
    int groups; // 0 if none is dropped
    int kept_groups;
    int group_size;
    float scale;
    int shared_experts; // whose slots follow the top_k

    [[nodiscard]] bool empty() const { return tokens == 0 || top_k + shared_experts == 0; }
    [[nodiscard]] std::string summary() const;
};

void add_gating_instances(Table<Gating>& table);

} // namespace cw::moe
