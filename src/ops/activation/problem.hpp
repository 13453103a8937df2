// The two operations, after their checks.
#pragma once

#include <array>

#include "dispatch/table.hpp"
#include "tile/rows/row_runs.hpp"

namespace cw::activation {

// What both directions have.
struct Gated {
    int64_t rows;
    int64_t columns;
    cw_activation activation;
    FloatMatrix gate;
    FloatMatrix up;

    [[nodiscard]] bool empty() const { return rows == 0 || columns == 0; }
    [[nodiscard]] std::string summary() const;
};

struct Forward : Gated {
    FloatMatrix y;

    [[nodiscard]] std::array<FloatMatrix, 3> matrices() const { return {gate, up, y}; }
};

struct Backward : Gated {
    FloatMatrix dy;
    FloatMatrix dgate;
    FloatMatrix dup;

    [[nodiscard]] std::array<FloatMatrix, 5> matrices() const { return {gate, up, dy, dgate, dup}; }
};

void add_forward_instances(Table<Forward>& table);
void add_backward_instances(Table<Backward>& table);

} // namespace cw::activation
