// The way out of registers for fragments of sums.
#pragma once

#include "tile/chained/transfer.hpp"
#include "tile/select.hpp"

namespace cw::chained {

// A wave's sums pass through here, to leave as whole runs of a row in any type and with any strides.
template <class Fragment>
class alignas(chunk_bytes) FragmentStaging {
    using PerLine = Vector<float, Fragment::lines>;

  public:
    // `Rows` is a Matrix, or has its members.
    template <class Sums, int Count, class Rows>
    CW_DEVICE void write(const Sums (&sums)[Count], const PerLine& factors, const Rows& matrix) {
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
        pass(sums, all_lines(1), Count * fragment_size, [&](int /*first*/, int lane) CW_INLINE_LAMBDA {
            CW_NO_UNROLL
            for (int column = 0; column < columns; ++column) total += values_[lane % fragment_size][column];
        });
        const int row = lane_index<wave_size>();
        if (row < smaller(matrix.rows, fragment_size)) store(matrix.at(row, 0), total);
    }

    // To one row of f32.
    template <class Sums, int Count>
    CW_DEVICE void write_column_totals(const Sums (&sums)[Count], const Matrix& matrix) {
        pass(sums, all_lines(1), matrix.columns, [&](int first, int lane) CW_INLINE_LAMBDA {
            if (lane >= smaller(matrix.columns - first, columns)) return;
            float total = 0;
            CW_NO_UNROLL
            for (int row = 0; row < fragment_size; ++row) total += values_[row][lane];
            store(matrix.at(0, first + lane), total);
        });
    }

  private:
    static constexpr int wave_size = Fragment::Arch::wave_size;
    static constexpr int columns = 2 * fragment_size;
    static constexpr int runs = columns / run_length;

    static CW_DEVICE PerLine all_lines(float factor) {
        PerLine factors;
        CW_UNROLL
        for (float& each : factors.values) each = factor;
        return factors;
    }

    // Calls `take(first column, lane)` with each piece of the first `width` columns in the tile.
    template <class Sums, int Count, class Take>
    CW_DEVICE void pass(const Sums (&sums)[Count], const PerLine& factors, int width, const Take& take) {
        const int lane = opaque(thread_index()) & (wave_size - 1);
        CW_NO_UNROLL
        for (int piece = 0; piece < Count / 2 && piece * columns < width; ++piece) {
            with_constant<Count / 2>(piece, [&]<class Piece>(Piece) CW_INLINE_LAMBDA {
                CW_UNROLL
                for (int index = 0; index < 2 * Fragment::per_lane; ++index) {
                    const int half = index / Fragment::per_lane;
                    const int element = index % Fragment::per_lane;
                    values_[Fragment::own(lane, element)][half * fragment_size + Fragment::other(lane, element)] =
                        sums[2 * Piece::value + half][element] * factors[Fragment::slot(element)];
                }
            });
            wave_sync();
            take(piece * columns, lane);
            wave_sync();
        }
    }

    template <class Rows>
    CW_DEVICE void drain(const Rows& matrix, int lane) {
        const int column = lane % runs * run_length;
        if (column >= matrix.columns) return;
        CW_NO_UNROLL
        for (int row = lane / runs; row < smaller(matrix.rows, fragment_size); row += wave_size / runs) {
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

    float values_[fragment_size][columns + 4];
};

} // namespace cw::chained
