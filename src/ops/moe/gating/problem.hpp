#pragma once

#include "dispatch/table.hpp"
#include "ops/moe/routing.hpp"

namespace cw::moe {

struct Gating {
    TokenRows logits;
    TokenRows ids;
    TokenRows weights;
    int64_t tokens;
    int experts;
    int top_k;
    bool renormalizes;

    [[nodiscard]] bool empty() const { return tokens == 0 || top_k == 0; }
    [[nodiscard]] std::string summary() const;
};

void add_gating_instances(Table<Gating>& table);

} // namespace cw::moe
