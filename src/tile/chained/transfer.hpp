// Tiles in shared memory, and their way in from global memory.
#pragma once

#include "platform/device/scheduling.hpp"
#include "tile/chained/fragments.hpp"
#include "tile/chained/matrix.hpp"
#include "tile/fresh_thread.hpp"

namespace cw::chained {

constexpr int run_length = 8; // the elements of a chunk

template <class Fragment, int Rows, int Columns>
struct alignas(chunk_bytes) PaddedTile {
    using Element = typename Fragment::Element;
    static constexpr int rows = Rows, columns = Columns, pitch = Columns + Fragment::padding;

    Element values[Rows * pitch];

    CW_DEVICE Element* at(int row, int column) { return values + row * pitch + column; }
};

// Some of a tile's columns.
template <class Tile, int Columns>
struct ColumnWindow {
    static constexpr int rows = Tile::rows, columns = Columns, pitch = Tile::pitch;

    Tile& tile;
    int first;

    CW_DEVICE auto* at(int row, int column) const { return tile.at(row, first + column); }
};

struct NoTile {};

// Brings `Rows` x `Columns` of a matrix to shared memory, with zeros beyond its edges. `send` starts that and `land`
// ends it; a barrier must follow. In between, the tile is in flight, or without asynchronous copies in registers.
// With `AnyStrides`, a matrix without chunks goes element by element. With `Streaming` it is read only once.
template <class Fragment, int Rows, int Columns, int Threads, bool AnyStrides, bool Transposes = false,
          bool Streaming = false>
class Transfer {
  protected:
    using Element = typename Fragment::Element;
    using Arch = typename Fragment::Arch;
    static constexpr bool is_async = all_have<Arch, feature::async_copy>;
    static constexpr int row_chunks = Columns / run_length;
    static constexpr int copies = divide_up(Rows * row_chunks, Threads);
    static constexpr bool all_copy = copies * Threads == Rows * row_chunks;
    // To transpose, a thread takes neighbouring rows, and so has runs of a column to write.
    static constexpr bool takes_neighbours = Transposes && !Fragment::reads_transposed;
    static constexpr int rows_a_copy = takes_neighbours ? 1 : Threads / row_chunks;
    static_assert(Threads % row_chunks == 0 && (all_copy || (copies == 1 && !takes_neighbours)));

  public:
    using Plain = PaddedTile<Fragment, Rows, Columns>;

    template <class Destination>
    CW_DEVICE void send([[maybe_unused]] Destination& tile, const Matrix& matrix) {
        if (AnyStrides && !matrix.has_chunks) {
            if constexpr (is_async) copy_elements<false>(tile, matrix);
            return;
        }
        const auto [row, column] = first();
        if (!all_copy && row >= Rows) return;
        const auto row_bytes = static_cast<uint32_t>(matrix.row_bytes);
        // Each copy's offset is worked out afresh: arithmetic is free among matrix instructions, and registers are not.
        const uint32_t offset = opaque(static_cast<uint32_t>(row * row_bytes + column * sizeof(Element)));
        const int rows_left = opaque(column < matrix.columns ? matrix.rows - row : 0);
        CW_UNROLL
        for (int copy = 0; copy < copies; ++copy) {
            const int below = copy * rows_a_copy;
            if constexpr (is_async) {
                copy_chunk_async<Arch, Streaming>(tile.at(row + below, column), matrix.data, offset + below * row_bytes,
                                                  below < rows_left);
            } else {
                chunks_[copy] = load_chunk_or_zero(matrix.data, offset + below * row_bytes, below < rows_left);
            }
        }
        memory_schedule_fence();
    }

    // `land` does this. A caller that may skip `land` does it too; see await_load.
    CW_DEVICE void settle() const {
        schedule_fence(); // or the wait rises above the product that hides the loads
        CW_UNROLL
        for (const Chunk& chunk : chunks_) await_load(chunk);
    }

    template <class Destination>
    CW_DEVICE void land([[maybe_unused]] Destination& tile, [[maybe_unused]] const Matrix& matrix) {
        if constexpr (!is_async) {
            settle();
            if (AnyStrides && !matrix.has_chunks) return copy_elements<false>(tile, matrix);
            const auto [row, column] = first();
            if (!all_copy && row >= Rows) return;
            CW_UNROLL
            for (int copy = 0; copy < copies; ++copy) {
                const Chunk chunk = chunks_[copy];
                Element* const place = tile.at(row + copy * rows_a_copy, column);
                if constexpr (Fragment::padding % run_length == 0) {
                    store(place, chunk);
                } else {
                    store(place, Words2{chunk[0], chunk[1]});
                    store(place + run_length / 2, Words2{chunk[2], chunk[3]});
                }
            }
        }
    }

    // To a tile for `read_across`.
    template <class Destination>
    CW_DEVICE void land_across(Destination& tile, const Matrix& matrix) {
        if constexpr (Fragment::reads_transposed) {
            land(tile, matrix);
        } else {
            land_transposed(tile, matrix);
        }
    }

    // Only `Kept` columns from `first_column` on.
    template <int Kept>
    CW_DEVICE void land_transposed(PaddedTile<Fragment, Kept, Rows>& tile, const Matrix& matrix, int first_column = 0) {
        static_assert(takes_neighbours);
        settle();
        if (AnyStrides && !matrix.has_chunks) return copy_elements<true>(tile, matrix.from(0, first_column));
        const auto [row, column] = first();
        if (Kept < Columns && (column < first_column || column >= first_column + Kept)) return;
        constexpr int run = smaller(copies, 4);
        CW_UNROLL
        for (int piece = 0; piece < run_length * copies / run; ++piece) {
            const int element = piece % run_length;
            const int copy = piece / run_length * run;
            Element* const place = tile.at(column - first_column + element, row + copy);
            if constexpr (run == 1) {
                *place = {static_cast<uint16_t>(chunks_[0][element / 2] >> element % 2 * 16)};
            } else if constexpr (run == 2) {
                store(place, pair_of(copy, element));
            } else {
                store(place, Words2{pair_of(copy, element), pair_of(copy + 2, element)});
            }
        }
    }

  protected:
    static CW_DEVICE OutputIndex first() {
        const unsigned thread = static_cast<unsigned>(is_async ? loop_thread_index() : fresh_thread_index()) % Threads;
        if constexpr (takes_neighbours) {
            // Four lanes along a row keep global reads whole, and the rest down it spread the writes over the banks.
            constexpr unsigned runs = Rows / copies;
            return {static_cast<int>(thread / 4 % runs * copies),
                    static_cast<int>((thread / 4 / runs * 4 + thread % 4) * run_length)};
        } else {
            return {static_cast<int>(thread / row_chunks), static_cast<int>(thread % row_chunks * run_length)};
        }
    }

    [[nodiscard]] CW_DEVICE uint32_t pair_of(int copy, int element) const {
        const uint32_t low = chunks_[copy][element / 2];
        const uint32_t high = chunks_[copy + 1][element / 2];
        return element % 2 == 0 ? pick_bytes<0, 1, 4, 5>(low, high) : pick_bytes<2, 3, 6, 7>(low, high);
    }

    template <bool Transposed, class Destination>
    static CW_DEVICE void copy_elements(Destination& tile, const Matrix& matrix) {
        constexpr unsigned columns = Transposed ? Destination::rows : Destination::columns;
        CW_NO_UNROLL
        for (unsigned index = static_cast<unsigned>(opaque(thread_index())) % Threads; index < Rows * columns;
             index += Threads) {
            const auto row = static_cast<int>(index / columns);
            const auto column = static_cast<int>(index % columns);
            const bool inside = row < matrix.rows && column < matrix.columns;
            *(Transposed ? tile.at(column, row) : tile.at(row, column)) =
                inside ? load<Element>(matrix.at(row, column)) : Element{};
        }
    }

    Chunk chunks_[is_async ? 1 : copies] = {};
};

// Between a thread's `land`s and the barrier.
template <class Arch>
CW_DEVICE void await_transfers() {
    if constexpr (all_have<Arch, feature::async_copy>) {
        commit_async_copies<Arch>();
        wait_async_copies<Arch, 0>();
    }
}

} // namespace cw::chained
