// Chained products on Hopper. Each warpgroup owns 64 lines, and a wave's wgmma sums are laid out as a row of
// MmaFragments.
#pragma once

#include "tile/chained/transfer.hpp"
#include "tile/hopper/rounded_rows.hpp"
#include "tile/hopper/warp_specialised.hpp"

namespace cw::chained {

constexpr int group_lines = 64;

// Named barriers: each is the first of three, one for each warpgroup.
constexpr int turn_barrier = 1;
constexpr int group_barrier = 4;

// As TMA writes it and wgmma reads it: panels of 64 columns, whose rows are swizzled.
template <class T, int Rows, int Columns>
struct alignas(1024) PanelTile {
    static constexpr int rows = Rows, columns = Columns;
    static constexpr int panel_size = Rows * step_bytes;
    static constexpr int panels = Columns / panel_outer;

    char bytes[panels * panel_size];

    CW_DEVICE char* at(unsigned row, unsigned column) {
        return bytes + column / panel_outer * panel_size + row * step_bytes +
               (column % panel_outer * 2 ^ row % 8 * chunk_bytes);
    }

    // wgmma's name for the tile from a row and a panel on, and from there to a later fragment.
    [[nodiscard]] CW_DEVICE uint64_t descriptor(int row = 0, int panel = 0) const {
        return wgmma_descriptor(bytes + panel * panel_size + row * step_bytes, panel_size);
    }
    static CW_DEVICE constexpr int along(int fragments) {
        return (fragments / 4 * panel_size + fragments % 4 * 32) / 16;
    }
    static CW_DEVICE constexpr int down(int fragments) { return fragments * fragment_size * step_bytes / 16; }

    // Rows past a sequence's end hold another's data, and 0 times NaN would spread it. A barrier must follow.
    template <int Threads>
    CW_DEVICE void zero_from(int row) {
        constexpr int row_chunks = step_bytes / chunk_bytes;
        CW_NO_UNROLL
        for (int chunk = row * row_chunks + opaque(thread_index()) % Threads; chunk < Rows * row_chunks;
             chunk += Threads) {
            CW_UNROLL
            for (int panel = 0; panel < panels; ++panel)
                store(bytes + panel * panel_size + chunk * chunk_bytes, Chunk{});
        }
        fence_for_async_reads();
    }

    // The same by one warpgroup, with its barrier.
    CW_DEVICE void clear_from(int row, int group) {
        zero_from<warpgroup_threads>(row);
        group_sync<warpgroup_threads>(group_barrier + group);
    }
};

// A View for TMA.
struct TmaView {
    TensorMap map;
    int head_step; // 0 along an axis that is broadcast
    int batch_step;

    static bool takes(const View& view) {
        const Matrix& first = view.first;
        return first.has_chunks && first.rows > 0 && first.columns > 0 && (first.row_bytes != 0 || first.rows == 1) &&
               larger(view.head_bytes, view.batch_bytes) < int64_t{1} << 40;
    }

    static TmaView make(const View& view, int batches, int heads, int box_rows) {
        const auto axis = [](int size, int64_t bytes, int box) {
            return bytes == 0 ? TensorMapAxis{1, chunk_bytes, box} : TensorMapAxis{size, bytes, box};
        };
        return {make_tensor_map(view.first.data, 2,
                                {{view.first.columns, 0, panel_outer},
                                 axis(view.first.rows, view.first.row_bytes, box_rows),
                                 axis(heads, view.head_bytes, 1),
                                 axis(batches, view.batch_bytes, 1)}),
                view.head_bytes != 0 ? 1 : 0, view.batch_bytes != 0 ? 1 : 0};
    }

    // One box of rows, to the tile from `tile_row` on.
    template <class Tile>
    CW_DEVICE void fetch(Tile& tile, int batch, int head, int row, int column, TransactionBarrier& done,
                         int tile_row = 0) const {
        CW_UNROLL
        for (int panel = 0; panel < Tile::panels; ++panel) {
            tma_load(tile.bytes + panel * Tile::panel_size + tile_row * step_bytes, map, column + panel * panel_outer,
                     row, head * head_step, batch * batch_step, done);
        }
    }
};

// A wave's row of fragments, as wgmma's sums and as its operand.
template <int Columns>
using FragmentRow = float[Columns / fragment_size][8];
template <int Columns>
using OperandRow = Words4[Columns / fragment_size];

template <int Count>
CW_DEVICE auto& flat(float (&sums)[Count][8]) {
    return reinterpret_cast<float(&)[Count * 8]>(sums);
}

template <class T, int Count>
CW_DEVICE void to_operands(Words4 (&operands)[Count], const float (&sums)[Count][8]) {
    CW_UNROLL
    for (int column = 0; column < Count; ++column) operands[column] = MmaFragment<T>::to_operand(sums[column]);
}

// Starts scores = own other^T for a warpgroup's lines. They stay in shared memory: CUDA 13.0's assembler may overwrite
// a register operand of wgmma that has to last from one turn of a loop to the next.
template <class T, int OwnLines, int Rows, int Columns>
CW_DEVICE void start_scores(FragmentRow<Rows>& scores, const PanelTile<T, OwnLines, Columns>& own, int group,
                            const PanelTile<T, Rows, Columns>& other) {
    const uint64_t first_own = own.descriptor(group * group_lines);
    const uint64_t first_other = other.descriptor();
    wgmma_fence();
    CW_UNROLL
    for (int step = 0; step < Columns / fragment_size; ++step) {
        wgmma<T, T, Rows>(flat(scores), first_own + own.along(step), first_other + other.along(step), step > 0);
    }
    wgmma_commit();
}

// Starts sums += weights other.
template <class T, int Rows, int Columns>
CW_DEVICE void start_weighted(FragmentRow<Columns>& sums, const OperandRow<Rows>& weights,
                              const PanelTile<T, Rows, Columns>& other) {
    const uint64_t first = other.descriptor();
    pin_registers(flat(sums));
    wgmma_fence();
    CW_UNROLL
    for (int step = 0; step < Rows / fragment_size; ++step) {
        wgmma<T, Columns, true>(flat(sums), weights[step], first + other.down(step), true);
    }
    wgmma_commit();
}

// Waits for all but the latest `Pending` products, among them the one into `sums`.
template <int Pending, int Count>
CW_DEVICE void await_product(float (&sums)[Count][8]) {
    wgmma_wait<Pending>();
    pin_registers(flat(sums));
}

// A wave's 16 rows, each times its factor, leave through `tile` as whole chunks.
template <class T, int Count>
CW_DEVICE void write_rows(PieceTile& tile, float (&sums)[Count][8], const Vector<float, 2>& factors,
                          const Matrix& matrix) {
    const int lane = opaque(thread_index()) & 31;
    CW_UNROLL
    for (int piece = 0; piece < Count * fragment_size / piece_columns; ++piece) {
        PieceValues values = piece_of(flat(sums), piece);
        CW_UNROLL
        for (int index = 0; index < sums_a_piece; ++index) values[index] *= factors[MmaFragment<T>::slot(index)];
        RoundedPiece::of<T>(values).put(tile, lane);
        wave_sync();
        for_each_chunk(tile, lane, [&](int row, int own_column, Chunk chunk) CW_INLINE_LAMBDA {
            const int column = piece * piece_columns + own_column;
            if (row < matrix.rows && column < matrix.columns)
                store(matrix.data + row * matrix.row_bytes + column * sizeof(T), chunk);
        });
        wave_sync();
    }
}

} // namespace cw::chained
