// Dense rows, as a group of lanes holds them: floats, or FBGEMM's 8-bit output (codes, an f32 scale, an f32 bias).
#pragma once

#include "ops/embedding/group.hpp"
#include "tile/floats.hpp"

namespace cw::embedding {

// f32, f16, bf16 or, for an output, u8. Strides are in elements.
struct Matrix {
    void* data;
    cw_dtype dtype;
    int64_t row_stride;
    int64_t column_stride;

    static constexpr int trailer_bytes = 8;

    [[nodiscard]] CW_HOST_DEVICE bool is_quantised() const { return dtype == CW_U8; }

    // Where a feature starts in a pooled row.
    [[nodiscard]] CW_DEVICE int64_t feature_offset(int64_t feature, int column) const {
        return (column + (is_quantised() ? trailer_bytes * feature : 0)) * column_stride;
    }

    // Columns past the end come out as anything.
    [[nodiscard]] CW_DEVICE LaneValues read(int64_t offset, int dimension, LaneRuns runs) const {
        LaneValues values = {};
        CW_UNROLL
        for (int run = 0; run < lane_runs; ++run) {
            const int left = dimension - runs.column(run);
            if (left <= 0) continue;
            const AnyFloats first = AnyFloats{data, dtype} + (offset + runs.column(run) * column_stride);
            values.runs[run] = is_whole(first.data, left, chunk_bytes) ? first.read<run_columns>()
                                                                       : first.gather<run_columns>(column_stride, left);
        }
        return values;
    }

    CW_DEVICE void write_floats(int64_t offset, int dimension, LaneRuns runs, const LaneValues& values) const {
        with_float_type(dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int run = 0; run < lane_runs; ++run) {
                put(static_cast<T*>(data) + offset, runs.column(run), dimension, from_floats<T>(values.runs[run]));
            }
        });
    }

    // Whether each run of these columns, in any row, is one aligned vector.
    [[nodiscard]] CW_DEVICE bool has_whole_runs(int64_t offset, int dimension) const {
        return column_stride == 1 && ((offset | row_stride | dimension) & (run_columns - 1)) == 0 &&
               is_aligned(data, chunk_bytes);
    }

    CW_DEVICE void write_whole_runs(int64_t offset, int dimension, LaneRuns runs, const LaneValues& values) const {
        with_float_type(dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            T* const row = static_cast<T*>(data) + offset;
            CW_UNROLL
            for (int run = 0; run < lane_runs; ++run) {
                if (runs.column(run) < dimension) store(row + runs.column(run), from_floats<T>(values.runs[run]));
            }
        });
    }

    // `compute(pass, is_first_call)` gives a lane's values, and `locate()` the row's offset. The whole wave calls this;
    // groups that are not `active` write nothing. Codes need the row's extremes, so a row of several passes is then
    // computed twice. Arguments are read again after `compute`: those in shared memory hold no register across it.
    template <int WaveSize, class Locate, class Compute>
    CW_DEVICE void write(const Locate& locate, const int& dimension, const Group& group, bool active,
                         const Compute& compute) const {
        const auto passes = [&]() CW_INLINE_LAMBDA { return group.passes(dimension); };
        const auto first_turn = [&]() CW_INLINE_LAMBDA { return is_quantised() && passes() > 1 ? -passes() : 0; };
        Extremes extremes;
        CW_NO_UNROLL
        for (int turn = first_turn(); turn < passes(); ++turn) {
            const int pass = turn < 0 ? ~turn : turn;
            const LaneValues values = compute(pass, turn == first_turn());
            const LaneRuns runs = {opaque(group.runs(pass).first), opaque(group.lanes())};
            if (!is_quantised()) {
                if (active) write_floats(locate(), dimension, runs, values);
                continue;
            }
            if (turn < 0 || passes() == 1) extremes.include(values, runs, dimension);
            if (turn == 0) extremes.share_within<WaveSize>(group);
            if (turn >= 0 && active) write_codes(locate(), dimension, runs, values, extremes);
        }
    }

  private:
    [[nodiscard]] CW_DEVICE bool is_whole(const void* first, int left, int alignment) const {
        return left >= run_columns && column_stride == 1 && is_aligned(first, alignment);
    }

    CW_DEVICE void write_codes(int64_t offset, int dimension, LaneRuns runs, const LaneValues& values,
                               Extremes extremes) const {
        using Bytes = Vector<uint8_t, run_columns>;
        uint8_t* const row = static_cast<uint8_t*>(data) + offset;
        const float scale = (extremes.greatest - extremes.least) / 255;
        const float inverse = 255 / (255 * scale + 1e-8F);
        CW_UNROLL
        for (int run = 0; run < lane_runs; ++run) {
            Bytes codes;
            CW_UNROLL
            for (int column = 0; column < run_columns; ++column) {
                const float code = rintf((values.runs[run][column] - extremes.least) * inverse);
                codes[column] = static_cast<uint8_t>(fminf(fmaxf(code, 0), 255));
            }
            put(row, runs.column(run), dimension, codes);
        }
        if (runs.first != 0) return;
        put(row, dimension, dimension + trailer_bytes, bit_cast<Bytes>(Vector<float, 2>{scale, extremes.least}));
    }

    template <class T>
    CW_DEVICE void put(T* row, int column, int end, const Vector<T, run_columns>& run) const {
        T* element = row + column * column_stride;
        if (is_whole(element, end - column, alignof(Vector<T, run_columns>))) return store(element, run);
        CW_UNROLL
        for (int index = 0; index < run_columns; ++index, element += column_stride) {
            if (index < end - column) *element = run[index];
        }
    }
};

} // namespace cw::embedding
