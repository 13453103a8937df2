// Transfer (see transfer.hpp) to tiles of f32, from f16, bf16, f32 or fp8 with any strides.
#pragma once

#include "platform/numbers/float8.hpp"
#include "tile/chained/f32_fragment.hpp"
#include "tile/chained/transfer.hpp"

namespace cw::chained {

// Nothing is in flight: it all happens as the tile lands.
template <int WaveSize, int Rows, int Columns, int Threads, bool AnyStrides, bool Transposes, bool Streaming>
class Transfer<F32Fragment<WaveSize>, Rows, Columns, Threads, AnyStrides, Transposes, Streaming> {
  public:
    using Plain = PaddedTile<F32Fragment<WaveSize>, Rows, Columns>;

    template <class Destination>
    static CW_DEVICE void send(Destination& /*tile*/, const Matrix& /*matrix*/) {}
    static CW_DEVICE void settle() {}

    static CW_DEVICE void land(Plain& tile, const Matrix& matrix) {
        for_each_run(matrix,
                     [&](int row, int column, const Run& run) CW_INLINE_LAMBDA { store(tile.at(row, column), run); });
    }

    template <class Transposed>
    static CW_DEVICE void land_across(Transposed& tile, const Matrix& matrix) {
        for_each_run(matrix, [&](int row, int column, const Run& run) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int next = 0; next < length; ++next) *tile.at(column + next, row) = run[next];
        });
    }

  private:
    static constexpr int length = 4;
    using Run = Vector<float, length>;

    template <class Put>
    static CW_DEVICE void for_each_run(const Matrix& matrix, const Put& put) {
        constexpr unsigned row_runs = Columns / length;
        const bool has_runs = matrix.has_chunks && !is_float8(matrix.dtype);
        CW_NO_UNROLL
        for (unsigned index = static_cast<unsigned>(opaque(thread_index())) % Threads; index < Rows * row_runs;
             index += Threads) {
            const auto row = static_cast<int>(index / row_runs), column = static_cast<int>(index % row_runs * length);
            const int count = row < matrix.rows ? matrix.columns - column : 0;
            put(row, column,
                count <= 0 ? Run{}
                : has_runs ? matrix.floats_at(row, column).read<length>()
                           : gather(matrix.from(row, column)));
        }
    }

    static CW_DEVICE Run gather(const Matrix& first) {
        Run run{};
        CW_NO_UNROLL
        for (int column = smaller(first.columns, int{length}) - 1; column >= 0; --column) {
            const float value = is_float8(first.dtype)
                                    ? Float8Format::of(first.dtype).decode(load<uint8_t>(first.at(0, column)))
                                    : first.read(0, column);
            run = {value, run[0], run[1], run[2]};
        }
        return run;
    }
};

} // namespace cw::chained
