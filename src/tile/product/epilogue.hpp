// What happens to a finished sum: D = activation(alpha sum + beta C + bias). Types and options are run-time values,
// paid for once a run of eight sums, so one copy of the code serves every combination.
#pragma once

#include "tile/activation.hpp"
#include "tile/arithmetic.hpp"
#include "tile/floats.hpp"

namespace cw {

// Eight sums that are finished together. Along a row they make one vector store. Where D does not allow that they
// go down a column instead, so that neighbouring lanes still write neighbouring elements.
struct Run {
    static constexpr int length = 8;
    using Values = Vector<float, length>;

    int row;
    int column;
    bool along_row;

    // The `index`th run of a region `columns` wide.
    static CW_DEVICE Run at(unsigned index, unsigned columns, bool along_row) {
        if (along_row) {
            return {static_cast<int>(index / (columns / length)), static_cast<int>(index % (columns / length) * length),
                    true};
        }
        return {static_cast<int>(index / columns * length), static_cast<int>(index % columns), false};
    }
};

// A matrix of the epilogue, absent if it has no type.
struct OutputMatrix {
    AnyFloats first;
    int64_t batch_stride;
    int64_t row_stride;
    int64_t column_stride;
    bool has_chunks; // every run along a row is contiguous and aligned

    static OutputMatrix make(AnyFloats first, int64_t batch_stride, int64_t row_stride, int64_t column_stride) {
        const bool has_chunks = column_stride == 1 && is_aligned(first.data, chunk_bytes) &&
                                (batch_stride | row_stride) * float_bytes(first.dtype) % chunk_bytes == 0;
        return {first, batch_stride, row_stride, column_stride, has_chunks};
    }

    [[nodiscard]] CW_HOST_DEVICE bool present() const { return first.dtype != CW_NONE; }
    [[nodiscard]] CW_HOST_DEVICE AnyFloats at(int64_t batch, int64_t row, int64_t column) const {
        return first + (batch * batch_stride + row * row_stride + column * column_stride);
    }
    [[nodiscard]] CW_DEVICE int64_t stride_of(const Run& run) const {
        return run.along_row ? column_stride : row_stride;
    }
};

// Where a region of D starts.
struct Origin {
    int64_t batch;
    int64_t row;
    int64_t column;

    [[nodiscard]] CW_HOST_DEVICE Origin moved(int rows, int columns) const {
        return {batch, row + rows, column + columns};
    }
};

struct Epilogue {
    OutputMatrix d;
    OutputMatrix c;
    OutputMatrix bias;
    int64_t rows;
    int64_t columns;
    float alpha;
    float beta;
    cw_activation activation;

    // Every epilogue has this: what is left of it for Hopper's TMA store, once hopper/row_store.hpp's hook has run.
    [[nodiscard]] Epilogue as_dense() const { return *this; }

    // Whether a region that starts here and is `width` wide can be finished along its rows.
    [[nodiscard]] CW_DEVICE bool runs_along_rows(Origin origin, int width) const {
        return d.has_chunks && (origin.column + width <= columns || columns % Run::length == 0);
    }

    [[nodiscard]] CW_DEVICE bool contains(Origin origin) const { return origin.row < rows && origin.column < columns; }

    CW_DEVICE void finish(Origin region, const Run& run, Run::Values values) const {
        const Origin origin = region.moved(run.row, run.column);
        if (!contains(origin)) return;
        const int count = run.along_row ? Run::length : within_tile(rows - origin.row, Run::length);

        CW_UNROLL
        for (float& value : values.values) value *= alpha;
        if (c.present()) add(values, beta, c, origin, run, count);
        if (bias.present()) add(values, 1, bias, origin, run, count);
        activate(activation, values);

        const AnyFloats destination = d.at(origin.batch, origin.row, origin.column);
        if (run.along_row) {
            destination.write(values);
        } else {
            destination.scatter(d.row_stride, count, values);
        }
    }

  private:
    static CW_DEVICE void add(Run::Values& values, float scale, const OutputMatrix& matrix, Origin origin,
                              const Run& run, int count) {
        const AnyFloats source = matrix.at(origin.batch, origin.row, origin.column);
        const Run::Values terms = run.along_row && matrix.has_chunks
                                      ? source.read<Run::length>()
                                      : source.gather<Run::length>(matrix.stride_of(run), count);
        CW_UNROLL
        for (int index = 0; index < Run::length; ++index) values[index] += scale * terms[index];
    }
};

} // namespace cw
