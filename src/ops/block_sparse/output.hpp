// Where a block row's sums go.
#pragma once

#include "ops/block_sparse/problem.hpp"
#include "tile/product/epilogue.hpp"

namespace cw::block_sparse {

// An Output (see tile/product/slab.hpp) whose origins lie within one block of D. A column-major D is finished as its
// transpose, so that a run down a column is still one vector store.
class BlockOutput {
  public:
    static CW_DEVICE BlockOutput of_result(const Product& product, const Shifts& batch, int64_t row) {
        const bool transposed = product.d_chunks == Chunks::along_columns && product.height % Run::length == 0;
        const Chunks wanted = transposed ? Chunks::along_columns : Chunks::along_rows;
        const auto matrix = [&](const Stack& stack, int64_t shift, Chunks chunks) CW_INLINE_LAMBDA {
            return OutputMatrix{stack.first + (shift + row * stack.block_stride), 0,
                                transposed ? stack.column_stride : stack.row_stride,
                                transposed ? stack.row_stride : stack.column_stride, chunks == wanted};
        };
        return {{matrix(product.d, batch.d, product.d_chunks),
                 matrix(product.c, batch.c, product.c_chunks),
                 {},
                 transposed ? product.n : product.height,
                 transposed ? product.height : product.n,
                 product.alpha,
                 product.beta,
                 CW_ACTIVATION_NONE},
                transposed};
    }

    // Unscaled f32 sums, in aligned rows `pitch` apart.
    static CW_DEVICE BlockOutput of_partial_sums(const Product& product, float* first, int64_t pitch) {
        return {{{{first, CW_F32}, 0, pitch, 1, true}, {}, {}, product.height, product.n, 1, 0, CW_ACTIVATION_NONE},
                false};
    }

    [[nodiscard]] CW_DEVICE bool runs_along_rows(Origin origin, int width) const {
        return !transposed_ && epilogue_.runs_along_rows(origin, width);
    }
    [[nodiscard]] CW_DEVICE bool contains(Origin origin) const { return epilogue_.contains(oriented(origin)); }

    CW_DEVICE void finish(Origin region, const Run& run, const Run::Values& values) const {
        epilogue_.finish(oriented(region.moved(run.row, run.column)), {0, 0, run.along_row || transposed_}, values);
    }

  private:
    CW_DEVICE BlockOutput(const Epilogue& epilogue, bool transposed) : epilogue_(epilogue), transposed_(transposed) {}

    [[nodiscard]] CW_DEVICE Origin oriented(Origin origin) const {
        return {0, transposed_ ? origin.column : origin.row, transposed_ ? origin.row : origin.column};
    }

    Epilogue epilogue_;
    bool transposed_;
};

// For kernels in which a thread finishes one run down a column of a block. Neighbouring threads take neighbouring
// columns.
struct ColumnRun {
    int64_t column;
    int64_t first_row;
    int64_t block;
    int64_t batch;

    static CW_HOST_DEVICE int64_t count(const Product& product, int64_t blocks) {
        return product.batches.count * blocks * divide_up(product.height, Run::length) * product.n;
    }
    static CW_DEVICE ColumnRun at(const Product& product, int64_t blocks, int64_t index) {
        const int64_t runs = divide_up(product.height, Run::length);
        const int64_t line = index / product.n;
        return {index % product.n, line % runs * Run::length, line / runs % blocks, line / runs / blocks};
    }

    CW_DEVICE void finish(const BlockOutput& output, const Run::Values& sums) const {
        output.finish({0, first_row, column}, {0, 0, false}, sums);
    }
};

} // namespace cw::block_sparse
