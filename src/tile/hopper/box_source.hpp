// An operand that the copy engine fetches, a step at a time.
#pragma once

#include "tile/hopper/wgmma_atom.hpp"
#include "tile/product/sources.hpp"

namespace cw {

// Axes of size 1 have no stride of their own, but the engine wants a valid one.
inline TensorMap make_matrix_map(const void* data, int element_bytes, TensorMapAxis along, TensorMapAxis lines,
                                 int64_t batches, int64_t batch_stride_bytes) {
    if (lines.size == 1) lines.stride_bytes = chunk_bytes;
    if (batch_stride_bytes == 0) batches = 1;
    return make_tensor_map(data, element_bytes,
                           {along, lines, {batches, batches == 1 ? chunk_bytes : batch_stride_bytes, 1}});
}

// Each copy brings `Outer` x one step. 8-bit elements must be k-major.
template <int Outer, int ElementBytes = 2>
struct BoxSource {
    static constexpr int element_bytes = ElementBytes;
    static constexpr int depth = step_bytes / element_bytes;
    static_assert(Outer % 8 == 0); // and of panel_outer, unless it is k-major

    TensorMap map;
    Major major;
    bool batched;

    static BoxSource make(const MatrixView& view, Major major, int64_t batches) {
        const bool k_major = major == Major::k;
        const TensorMapAxis k_axis{view.depth, view.k_stride * element_bytes, depth};
        const TensorMapAxis outer_axis{view.outer, view.outer_stride * element_bytes, k_major ? Outer : panel_outer};
        return {make_matrix_map(view.data, element_bytes, k_major ? k_axis : outer_axis, k_major ? outer_axis : k_axis,
                                batches, view.batch_stride * element_bytes),
                major, view.batch_stride != 0};
    }

    // With `Blocks` > 1 the tile goes to that many blocks of the cluster at once.
    template <int Blocks = 1>
    CW_DEVICE void fetch(char* tile, int batch, int first_outer, int step, TransactionBarrier& done) const {
        const auto copy = [&](char* destination, int x, int y) CW_INLINE_LAMBDA {
            if constexpr (Blocks > 1) {
                tma_load_multicast(destination, map, x, y, batched ? batch : 0, done, (1 << Blocks) - 1);
            } else {
                tma_load(destination, map, x, y, batched ? batch : 0, done);
            }
        };
        if (major == Major::k) return copy(tile, step * depth, first_outer);
        CW_UNROLL
        for (int panel = 0; panel < Outer / panel_outer; ++panel) {
            copy(tile + panel * panel_bytes, first_outer + panel * panel_outer, step * depth);
        }
    }
};

} // namespace cw
