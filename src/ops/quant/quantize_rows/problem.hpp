#pragma once

#include "crosswave/quant.h"
#include "dispatch/table.hpp"
#include "platform/numbers/float8.hpp"
#include "tile/rows/row_runs.hpp"

namespace cw::quant {

// Vectors over the columns are matrices with a row stride of 0.
struct RowQuantisation {
    int64_t rows;
    int64_t width;
    FloatMatrix x;
    FloatMatrix residual;
    FloatMatrix weight;
    FloatMatrix bias;
    FloatMatrix smooth;
    FloatMatrix residual_out;

    uint8_t* q;
    int64_t q_row_stride;
    int64_t q_column_stride;
    cw_dtype q_dtype;
    Float8Format format; // unless q is i8
    float* scales;
    int64_t scale_stride;

    cw_quantize_norm norm;
    float epsilon;

    [[nodiscard]] bool empty() const { return rows == 0; }
    [[nodiscard]] std::string summary() const;
};

void add_row_quantisation_instances(Table<RowQuantisation>& table);

} // namespace cw::quant
