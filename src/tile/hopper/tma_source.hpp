// Operands as TMA fetches them.
#pragma once

#include "tile/hopper/wgmma_atom.hpp"
#include "tile/product/dense_operand.hpp"

namespace cw {

// Axes of size 1 have no stride of their own, but TMA wants a valid one.
inline TensorMapAxis map_axis(int64_t size, int64_t stride_bytes, int box = 1) {
    return {size, size > 1 ? stride_bytes : chunk_bytes, box};
}

// Where a tile starts, and which block of the cluster fetches.
struct TmaStart {
    int batch;
    int outer;
    int rank = 0;
};

// An operand's tile of `Outer` x `Steps` steps, of which each of `Sharers` blocks fetches a part for all. An operand
// specialises this with:
//   Tile                    its part of a stage
//   of(view)                on the host
//   prefetch_maps()
//   locate(start)           whatever `fetch` needs of a tile's start, worked out once
//   bytes()                 that one `fetch` of every sharer brings
//   fetch(tile, located, step, barrier)
template <class Operand, int Outer, int Sharers = 1, int Steps = 1>
struct TmaSource;

// What the sources of plain tiles have in common.
template <int Outer, int Sharers>
struct TmaTile {
    using Tile = char[Outer * step_bytes];
    static constexpr int share = Outer / Sharers;
    static constexpr bool feeds_registers = false;

    TensorMap map;

    CW_DEVICE void prefetch_maps() const { prefetch_tensor_map(map); }
    static CW_DEVICE TmaStart locate(TmaStart start) { return start; }
    static CW_DEVICE int bytes() { return sizeof(Tile); }

    CW_DEVICE void copy(char* destination, int x, int y, int z, TransactionBarrier& done) const {
        if constexpr (Sharers > 1) {
            tma_load_multicast(destination, map, x, y, z, done, (1 << Sharers) - 1);
        } else {
            tma_load(destination, map, x, y, z, done);
        }
    }
};

// A matrix of either major, which one kernel serves. 8-bit elements must be k-major.
template <int ElementBytes, int Outer, int Sharers = 1>
struct TmaMatrix : TmaTile<Outer, Sharers> {
    using TmaMatrix::TmaTile::share;
    static constexpr int depth = step_bytes / ElementBytes;
    static_assert(share % 8 == 0); // and of panel_outer, unless it is k-major

    Major major;
    bool batched;

    static TmaMatrix of(const MatrixView& view) {
        const bool k_major = view.major == Major::k;
        const bool batched = view.batch_stride != 0;
        const TensorMapAxis k_axis = map_axis(view.depth, view.k_stride * ElementBytes, depth);
        const TensorMapAxis outer_axis =
            map_axis(view.outer, view.outer_stride * ElementBytes, k_major ? share : panel_outer);
        const TensorMapAxis batch_axis = map_axis(batched ? view.batches : 1, view.batch_stride * ElementBytes);
        return {{make_tensor_map(view.data, ElementBytes,
                                 {k_major ? k_axis : outer_axis, k_major ? outer_axis : k_axis, batch_axis})},
                view.major,
                batched};
    }

    CW_DEVICE void fetch(char* tile, TmaStart start, int step, TransactionBarrier& done) const {
        fetch_share(tile + start.rank * share * step_bytes, start.batch, start.outer + start.rank * share, step, done);
    }

    CW_DEVICE void fetch_share(char* destination, int batch, int first_outer, int step,
                               TransactionBarrier& done) const {
        if (major == Major::k) return this->copy(destination, step * depth, first_outer, batched ? batch : 0, done);
        CW_UNROLL
        for (int panel = 0; panel < share / panel_outer; ++panel) {
            this->copy(destination + panel * panel_bytes, first_outer + panel * panel_outer, step * depth,
                       batched ? batch : 0, done);
        }
    }
};

template <class T, Major Order, int Outer, int Sharers>
struct TmaSource<DenseOperand<T, Order>, Outer, Sharers> : TmaMatrix<sizeof(T), Outer, Sharers> {
    static TmaSource of(const MatrixView& view) { return {TmaSource::TmaMatrix::of(view)}; }
};

} // namespace cw
