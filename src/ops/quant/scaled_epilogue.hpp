// The epilogue of the scaled GEMM: zero point and scales, then the dense one's bias, activation and store.
#pragma once

#include "tile/product/line_values.hpp"

namespace cw::quant {

struct ScaledEpilogue {
    Epilogue dense; // an i32 output appears here as f32
    LineValues<float> row_scales;
    LineValues<float> column_scales;
    LineValues<uint32_t> zero_points; // unsigned, so that a value beyond its range wraps
    LineValues<uint32_t> column_sums;
    bool has_integer_sums;
    bool writes_integers;

    [[nodiscard]] CW_DEVICE bool runs_along_rows(Origin origin, int width) const {
        return dense.runs_along_rows(origin, width);
    }
    [[nodiscard]] CW_DEVICE bool contains(Origin origin) const { return dense.contains(origin); }

    CW_DEVICE void finish(Origin region, const Run& run, Run::Values values) const {
        const Origin origin = region.moved(run.row, run.column);
        if (!contains(origin)) return;
        const int rows = run.along_row ? 1 : within_tile(dense.rows - origin.row, Run::length);
        const int columns = run.along_row ? Run::length : 1;

        if (has_integer_sums) {
            auto sums = bit_cast<Vector<uint32_t, Run::length>>(values);
            if (zero_points.present) {
                const auto zeros = zero_points.for_run(origin.row, rows);
                const auto totals = column_sums.for_run(origin.column, columns);
                CW_UNROLL
                for (int index = 0; index < Run::length; ++index) sums[index] -= zeros[index] * totals[index];
            }
            if (writes_integers) return write_bits(origin, run, rows, bit_cast<Run::Values>(sums));
            CW_UNROLL
            for (int index = 0; index < Run::length; ++index) {
                values[index] = static_cast<float>(static_cast<int32_t>(sums[index]));
            }
        }
        if (row_scales.present) multiply(values, row_scales.for_run(origin.row, rows));
        if (column_scales.present) multiply(values, column_scales.for_run(origin.column, columns));
        dense.finish(region, run, values);
    }

  private:
    static CW_DEVICE void multiply(Run::Values& values, const Run::Values& scales) {
        CW_UNROLL
        for (int index = 0; index < Run::length; ++index) values[index] *= scales[index];
    }

    CW_DEVICE void write_bits(Origin origin, const Run& run, int rows, const Run::Values& bits) const {
        const AnyFloats destination{dense.d.at(0, origin.row, origin.column).data, CW_F32};
        run.along_row ? destination.write(bits) : destination.scatter(dense.d.row_stride, rows, bits);
    }
};

} // namespace cw::quant
