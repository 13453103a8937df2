// The two operations, after their checks.
#pragma once

#include <array>

#include "dispatch/table.hpp"
#include "tile/rows/row_runs.hpp"

namespace cw::norm {

enum class Gate : uint8_t { none, before, after };

// What both directions have. `mean` and `rstd` are [rows, groups].
struct Norm {
    int64_t rows;
    int64_t groups;
    int64_t width; // of a group
    bool centred;  // LayerNorm
    Gate gate;
    bool gate_is_sigmoid; // and not silu
    float weight_offset;  // added to a weight that is present
    FloatMatrix x;
    FloatMatrix second; // z if there is a gate; else the residual, or in the backward pass residual_out's gradient
    FloatMatrix row_scale;
    FloatMatrix weight;
    FloatMatrix bias;
    FloatMatrix mean;
    FloatMatrix rstd;

    [[nodiscard]] CW_HOST_DEVICE int64_t columns() const { return groups * width; }
    // The gate is this times sigmoid(z).
    [[nodiscard]] CW_HOST_DEVICE float ramp(float z) const { return gate_is_sigmoid ? 1 : z; }
    [[nodiscard]] std::string summary() const;
};

struct Forward : Norm {
    FloatMatrix y;
    FloatMatrix residual_out;
    float epsilon;

    [[nodiscard]] bool empty() const { return rows == 0 || width == 0; }
    [[nodiscard]] std::array<FloatMatrix, 2> main_matrices() const { return {x, y}; }
    [[nodiscard]] std::array<FloatMatrix, 2> side_matrices() const { return {second, residual_out}; }
    [[nodiscard]] bool is_fused() const { return second.present() || row_scale.present() || residual_out.present(); }
};

struct Backward : Norm {
    FloatMatrix dy;
    FloatMatrix dx;
    FloatMatrix dsecond; // dz if there is a gate, else dresidual
    FloatMatrix dweight;
    FloatMatrix dbias;

    [[nodiscard]] CW_HOST_DEVICE bool sums_columns() const { return dweight.present() || dbias.present(); }
    [[nodiscard]] bool empty() const { return width == 0 || (rows == 0 && !sums_columns()); }
    [[nodiscard]] bool is_fused() const { return second.present() || row_scale.present() || dsecond.present(); }
    [[nodiscard]] std::array<FloatMatrix, 2> main_matrices() const { return {dy, dx}; }
    [[nodiscard]] std::array<FloatMatrix, 3> side_matrices() const { return {x, second, dsecond}; }
};

void add_forward_instances(Table<Forward>& table);
void add_backward_instances(Table<Backward>& table);

} // namespace cw::norm
