#pragma once

#include "crosswave/quant.h"
#include "dispatch/table.hpp"
#include "platform/numbers/float8.hpp"
#include "tile/rows/row_runs.hpp"
#include "tile/sequences/indices.hpp"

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
    Float8Format format; // if q is of fp8
    void* scales;
    int64_t scale_stride;

    cw_quantize_norm norm;
    float epsilon;

    FloatMatrix gate;
    cw_activation activation;
    Indices smooth_ids; // the batch is the row of x
    int64_t top_k;      // rows of q for each of x
    int64_t experts;
    int64_t* bad_count;

    int block_size;  // 0 for the whole row
    int block_shift; // its logarithm
    bool power_of_two;
    cw_dtype scale_dtype;
    int64_t block_stride; // of the scales
    const float* global_scale;

    [[nodiscard]] bool has_extras() const { return gate.present() || smooth_ids.present() || block_size != 0; }
    [[nodiscard]] CW_DEVICE float largest_code() const {
        return q_dtype == CW_I8 ? 127 : q_dtype == CW_U8 ? 6 : format.largest;
    }
    [[nodiscard]] bool empty() const { return rows == 0; }
    [[nodiscard]] std::string summary() const;
};

void add_row_quantisation_instances(Table<RowQuantisation>& table);

} // namespace cw::quant
