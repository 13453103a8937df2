// The epilogue of the scaled GEMM: zero point and scales, then the dense one's bias, activation and store.
#pragma once

#include "tile/product/line_values.hpp"
#include "tile/sequences/indices.hpp"

namespace cw {

struct ScaledEpilogue {
    Epilogue dense; // an i32 output appears here as f32
    LineValues<float> row_scales;
    LineValues<float> column_scales;
    LineValues<int32_t> zero_points;
    LineValues<int32_t> column_sums;
    int64_t* bad_count;
    bool has_integer_sums;
    bool writes_integers;

    [[nodiscard]] Epilogue as_dense() const { return dense; }

    // A sum times such a row scale could overflow before a small column scale brings it back.
    static CW_DEVICE bool is_huge(float scale) { return fabsf(scale) > 0x1p60F; }

    [[nodiscard]] CW_DEVICE bool runs_along_rows(Origin origin, int width) const {
        return dense.runs_along_rows(origin, width);
    }
    [[nodiscard]] CW_DEVICE bool contains(Origin origin) const { return dense.contains(origin); }

    CW_DEVICE void finish(Origin region, const Run& run, Run::Values values) const {
        const Origin origin = region.moved(run.row, run.column);
        if (!contains(origin)) return;
        const int rows = run.along_row ? 1 : within_tile(dense.rows - origin.row, Run::length);
        const int columns = run.along_row ? Run::length : 1;

        if (zero_points.present) {
            subtract_zero_points(values, origin, rows, columns);
        } else if (has_integer_sums && !writes_integers) {
            CW_UNROLL
            for (float& value : values.values) value = static_cast<float>(bit_cast<int32_t>(value));
        }
        if (writes_integers) return write_bits(origin, run, rows, values);
        scale(values, origin, rows, columns);
        dense.finish(region, run, values);
    }

  private:
    // In 64 bits, as a zero point may be any int32. The bits of int32 sums become floats, unless d is i32.
    CW_DEVICE void subtract_zero_points(Run::Values& values, Origin origin, int rows, int columns) const {
        const auto zeros = zero_points.for_run(origin.row, rows);
        const auto totals = column_sums.for_run(origin.column, columns);
        int saturated = 0;
        CW_UNROLL
        for (int index = 0; index < Run::length; ++index) {
            const int64_t exact = bit_cast<int32_t>(values[index]) - int64_t{zeros[index]} * totals[index];
            const auto kept = static_cast<int32_t>(larger<int64_t>(INT32_MIN, smaller<int64_t>(exact, INT32_MAX)));
            saturated += kept != exact && index < rows * columns ? 1 : 0;
            values[index] = writes_integers ? bit_cast<float>(kept) : static_cast<float>(exact);
        }
        if (writes_integers) add_to_counter(bad_count, saturated);
    }

    CW_DEVICE void scale(Run::Values& values, Origin origin, int rows, int columns) const {
        float largest = 0;
        if (row_scales.present) {
            Run::Values scales = row_scales.for_run(origin.row, rows);
            CW_UNROLL
            for (const float scale : scales.values) largest = fmaxf(largest, fabsf(scale));
            if (is_huge(largest)) [[unlikely]] {
                CW_UNROLL
                for (float& scale : scales.values) scale = is_huge(scale) ? 1 : scale;
            }
            multiply(values, scales);
        }
        if (column_scales.present) multiply(values, column_scales.for_run(origin.column, columns));
        if (is_huge(largest)) [[unlikely]] {
            Run::Values scales = row_scales.for_run(origin.row, rows);
            CW_UNROLL
            for (float& scale : scales.values) scale = is_huge(scale) ? scale : 1;
            multiply(values, scales);
        }
    }

    static CW_DEVICE void multiply(Run::Values& values, const Run::Values& scales) {
        CW_UNROLL
        for (int index = 0; index < Run::length; ++index) values[index] *= scales[index];
    }

    CW_DEVICE void write_bits(Origin origin, const Run& run, int rows, const Run::Values& bits) const {
        const AnyFloats destination{dense.d.at(0, origin.row, origin.column).data, CW_F32};
        run.along_row ? destination.write(bits) : destination.scatter(dense.d.row_stride, rows, bits);
    }
};

} // namespace cw
