// Tiles in shared memory, and their ways in from global memory and out to it.
#pragma once

#include "ops/attention/problem.hpp"
#include "ops/attention/squares.hpp"
#include "platform/device/scheduling.hpp"
#include "tile/select.hpp"

namespace cw::attention {

constexpr int run_length = 8; // the elements of a chunk

template <class Square, int Rows, int Columns>
struct alignas(chunk_bytes) Tile {
    using Element = typename Square::Element;
    static constexpr int rows = Rows, columns = Columns, pitch = Columns + Square::padding;

    Element values[Rows * pitch];

    CW_DEVICE Element* at(int row, int column) { return values + row * pitch + column; }
};

struct NoTile {};

// Brings `Rows` x `Columns` of a matrix to shared memory, with zeros beyond its edges. `send` starts that and `land`
// ends it; a barrier must follow. In between, the tile is in flight on NVIDIA and in registers on AMD.
// With `AnyStrides`, a matrix without chunks goes element by element.
template <class Square, int Rows, int Columns, int Threads, bool AnyStrides, bool Transposes = false>
class Transfer {
    using Element = typename Square::Element;
    using Arch = typename Square::Arch;
    static constexpr bool is_async = all_have<Arch, feature::async_copy>;
    static constexpr int row_chunks = Columns / run_length;
    static constexpr int copies = divide_up(Rows * row_chunks, Threads);
    static constexpr bool all_copy = copies * Threads == Rows * row_chunks;
    // To transpose, a thread takes neighbouring rows, and so has runs of a column to write.
    static constexpr bool takes_neighbours = Transposes && !Square::reads_transposed;
    static constexpr int rows_a_copy = takes_neighbours ? 1 : Threads / row_chunks;
    static_assert(Threads % row_chunks == 0 && (all_copy || (copies == 1 && !takes_neighbours)));

  public:
    using Plain = Tile<Square, Rows, Columns>;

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
                copy_chunk_async<Arch>(tile.at(row + below, column), matrix.data, offset + below * row_bytes,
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

    CW_DEVICE void land([[maybe_unused]] Plain& tile, [[maybe_unused]] const Matrix& matrix) {
        if constexpr (!is_async) {
            settle();
            if (AnyStrides && !matrix.has_chunks) return copy_elements<false>(tile, matrix);
            const auto [row, column] = first();
            if (!all_copy && row >= Rows) return;
            CW_UNROLL
            for (int copy = 0; copy < copies; ++copy) {
                const Chunk chunk = chunks_[copy];
                Element* const place = tile.at(row + copy * rows_a_copy, column);
                if constexpr (Square::padding % run_length == 0) {
                    store(place, chunk);
                } else {
                    store(place, Words2{chunk[0], chunk[1]});
                    store(place + run_length / 2, Words2{chunk[2], chunk[3]});
                }
            }
        }
    }

    // Only `Kept` columns from `first_column` on.
    template <int Kept>
    CW_DEVICE void land_transposed(Tile<Square, Kept, Rows>& tile, const Matrix& matrix, int first_column = 0) {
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

  private:
    static CW_DEVICE OutputIndex first() {
        const unsigned thread = static_cast<unsigned>(is_async ? thread_index() : opaque(thread_index())) % Threads;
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

// A wave's sums pass through here, to leave as whole runs of a row in any type and with any strides.
template <class Square>
class alignas(chunk_bytes) OutputSlab {
    using PerLine = Vector<float, Square::lines>;

  public:
    template <class Sums, int Count>
    CW_DEVICE void write(const Sums (&sums)[Count], const PerLine& factors, const Matrix& matrix) {
        if (matrix.rows <= 0) return;
        pass(sums, factors, matrix.columns,
             [&](int first, int lane) CW_INLINE_LAMBDA { drain(matrix.from(0, first), lane); });
    }

    template <class Sums, int Count>
    CW_DEVICE void write(const Sums (&sums)[Count], float factor, const Matrix& matrix) {
        write(sums, all_lines(factor), matrix);
    }

    // To one column of f32.
    template <class Sums, int Count>
    CW_DEVICE void write_row_totals(const Sums (&sums)[Count], const Matrix& matrix) {
        float total = 0;
        pass(sums, all_lines(1), Count * square, [&](int /*first*/, int lane) CW_INLINE_LAMBDA {
            CW_NO_UNROLL
            for (int column = 0; column < columns; ++column) total += values_[lane % square][column];
        });
        const int row = lane_index<wave_size>();
        if (row < smaller(matrix.rows, square)) store(matrix.at(row, 0), total);
    }

    // To one row of f32.
    template <class Sums, int Count>
    CW_DEVICE void write_column_totals(const Sums (&sums)[Count], const Matrix& matrix) {
        pass(sums, all_lines(1), matrix.columns, [&](int first, int lane) CW_INLINE_LAMBDA {
            if (lane >= smaller(matrix.columns - first, columns)) return;
            float total = 0;
            CW_NO_UNROLL
            for (int row = 0; row < square; ++row) total += values_[row][lane];
            store(matrix.at(0, first + lane), total);
        });
    }

  private:
    static constexpr int wave_size = Square::Arch::wave_size;
    static constexpr int columns = 2 * square;
    static constexpr int runs = columns / run_length;

    static CW_DEVICE PerLine all_lines(float factor) {
        PerLine factors;
        CW_UNROLL
        for (float& each : factors.values) each = factor;
        return factors;
    }

    // Calls `take(first column, lane)` with each piece of the first `width` columns in the slab.
    template <class Sums, int Count, class Take>
    CW_DEVICE void pass(const Sums (&sums)[Count], const PerLine& factors, int width, const Take& take) {
        const int lane = opaque(thread_index()) & (wave_size - 1);
        CW_NO_UNROLL
        for (int piece = 0; piece < Count / 2 && piece * columns < width; ++piece) {
            with_constant<Count / 2>(piece, [&]<class Piece>(Piece) CW_INLINE_LAMBDA {
                CW_UNROLL
                for (int index = 0; index < 2 * Square::per_lane; ++index) {
                    const int half = index / Square::per_lane;
                    const int element = index % Square::per_lane;
                    values_[Square::own(lane, element)][half * square + Square::other(lane, element)] =
                        sums[2 * Piece::value + half][element] * factors[Square::slot(element)];
                }
            });
            wave_sync();
            take(piece * columns, lane);
            wave_sync();
        }
    }

    CW_DEVICE void drain(const Matrix& matrix, int lane) {
        const int column = lane % runs * run_length;
        if (column >= matrix.columns) return;
        CW_NO_UNROLL
        for (int row = lane / runs; row < smaller(matrix.rows, square); row += wave_size / runs) {
            if (matrix.has_chunks) {
                AnyFloats{matrix.at(row, column), matrix.dtype}.write(
                    load<Vector<float, run_length>>(&values_[row][column]));
                continue;
            }
            CW_NO_UNROLL
            for (int next = column; next < smaller(column + run_length, matrix.columns); ++next) {
                AnyFloats{matrix.at(row, next), matrix.dtype}.write<1>({values_[row][next]});
            }
        }
    }

    float values_[square][columns + 4];
};

} // namespace cw::attention
