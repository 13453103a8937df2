// Where a block row's sums go.
#pragma once

#include <utility>

#include "ops/block_sparse/views.hpp"
#include "tile/product/epilogue.hpp"

namespace cw::block_sparse {

// An Output (see tile/product/staging.hpp) whose origins lie within one block of D. A column-major D is finished as
// its transpose, so that a run down a column is still one vector store.
struct BlockOutput {
    Epilogue oriented;
    bool transposed;

    [[nodiscard]] CW_DEVICE bool runs_along_rows(Origin origin, int width) const {
        return !transposed && oriented.runs_along_rows(origin, width);
    }
    [[nodiscard]] CW_DEVICE bool contains(Origin origin) const { return oriented.contains(turned(origin)); }

    CW_DEVICE void finish(Origin region, const Run& run, const Run::Values& values) const {
        oriented.finish(turned(region.moved(run.row, run.column)), {0, 0, run.along_row || transposed}, values);
    }

  private:
    [[nodiscard]] CW_DEVICE Origin turned(Origin origin) const {
        return {0, transposed ? origin.column : origin.row, transposed ? origin.row : origin.column};
    }
};

struct BlockEpilogue {
    BlockOutput first; // its batches are the blocks
    int64_t blocks;
    int64_t batch_stride; // of D, if there is one batch axis

    [[nodiscard]] CW_DEVICE BlockOutput of_block(const Shifts& batch, int64_t row) const {
        const Epilogue& all = first.oriented;
        const auto moved = [&](OutputMatrix matrix, int64_t shift) CW_INLINE_LAMBDA {
            matrix.first = matrix.first + (shift + row * matrix.batch_stride);
            return matrix;
        };
        return {{moved(all.d, batch.d),
                 moved(all.c, batch.c),
                 {},
                 all.rows,
                 all.columns,
                 all.alpha,
                 all.beta,
                 all.activation},
                first.transposed};
    }

    // D's blocks as one matrix, which has no chunks unless they continue each other's rows.
    [[nodiscard]] Epilogue as_dense() const {
        Epilogue whole = first.oriented;
        if (first.transposed) std::swap(whole.rows, whole.columns);
        const bool continues =
            !first.transposed && (blocks == 1 || whole.d.batch_stride == whole.rows * whole.d.row_stride);
        whole.d = OutputMatrix::make(whole.d.first, batch_stride, whole.d.row_stride, whole.d.column_stride);
        whole.d.has_chunks = whole.d.has_chunks && continues;
        whole.rows *= blocks;
        return whole;
    }
};

} // namespace cw::block_sparse
