// The decode step, after its arguments have been checked.
#pragma once

#include <string>

#include "dispatch/table.hpp"
#include "ops/ssm/partition.hpp"

namespace cw::ssm {

// A Field's group axis is the head, except in b and c. The flat form has a head for each group.
struct UpdateProblem {
    int64_t batch;
    int64_t heads;
    int64_t head_channels;
    int64_t group_heads;
    int states;
    Field state, u, delta, a, b, c, d, z, delta_bias, out;
    Slots slots;
    int64_t* bad_count;
    bool softplus;
    bool normalizes;
    float epsilon;

    [[nodiscard]] bool empty() const { return batch == 0 || heads == 0 || head_channels == 0; }
    [[nodiscard]] std::string summary() const;
};

void add_update_instances(Table<UpdateProblem>& table);

} // namespace cw::ssm
