#pragma once

#include "dispatch/product/planner.hpp"
#include "tile/product/packed_weights.hpp"

namespace cw::quant {

// A matrix that `at` reads in the weights' packed order.
struct Activations : MatrixView {
    PackedWeights weights;

    [[nodiscard]] CW_DEVICE uint16_t bits_at(int64_t row, int64_t position) const {
        const int64_t k = weights.row_at(position);
        return k < 0 ? 0 : static_cast<const uint16_t*>(data)[row * outer_stride + k * k_stride];
    }
    [[nodiscard]] CW_DEVICE float at(int64_t row, int64_t position) const {
        const uint16_t bits = bits_at(row, position);
        return weights.is_f16 ? to_float(Half{bits}) : to_float(BFloat16{bits});
    }
};

struct WeightOnlyProblem {
    using Arguments = ProductArguments<Activations, PackedWeights>;

    MatrixView a; // outer is m
    PackedWeights weights;
    Epilogue epilogue;

    [[nodiscard]] bool empty() const { return a.outer == 0 || weights.n == 0; }
    [[nodiscard]] std::string summary() const;
};

// Fails if the weights were packed for another kind of chip.
const char* plan(Planner<WeightOnlyProblem::Arguments>& planner, const WeightOnlyProblem& problem);

void add_wgmma_instances(Table<WeightOnlyProblem>& table);
void add_stream_instances(Table<WeightOnlyProblem>& table);
void add_tiled_instances(Table<WeightOnlyProblem>& table);

} // namespace cw::quant
