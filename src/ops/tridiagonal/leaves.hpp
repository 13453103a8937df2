// What hangs at the bottom of a block's tree: rows of the matrix, or the segments that an earlier launch made of them.
#pragma once

#include "ops/tridiagonal/rows.hpp"
#include "tile/wave.hpp"

namespace cw::tridiagonal {

struct Operands {
    Matrix matrix;
    View b;
    View x;
};

// Between two launches: for each system, a chain of `length` segments.
template <class T>
struct Chain {
    Segment<T>* segments;
    Joints<T>* values; // for each column and segment: its right-hand sides in `left` on the way up, then its joints
    int64_t length;
    int64_t columns;

    [[nodiscard]] CW_DEVICE Segment<T>& segment(int64_t system, int64_t index) const {
        return segments[system * length + index];
    }
    [[nodiscard]] CW_DEVICE Joints<T>& value(int64_t system, int64_t column, int64_t index) const {
        return values[(system * columns + column) * length + index];
    }
};

// Where a leaf stands. One that is not `real`, or lies past the end of its system, touches no memory.
struct Place {
    int64_t system;
    int64_t group;
    int64_t index; // among the system's leaves
    bool real;
    int64_t block_system; // those of the block's first leaf
    int64_t block_index;
};

// In every kind of leaf, a column is named by its distance from the group's first, which the whole block shares.
template <class T, int Rows>
class RowLeaf {
  public:
    using Scalar = T;
    using Coefficients = Band<T, Rows>;
    using Values = Vector<T, Rows>;
    using Params = Operands;
    static constexpr int length = Rows;

    CW_DEVICE RowLeaf(const Operands& operands, const Place& place)
        : operands_(operands), system_(place.system),
          first_row_(place.real ? place.index * Rows : operands.matrix.rows),
          count_(within_tile(operands.matrix.rows - first_row_, Rows)),
          b_(operands.b.at<T>(system_, first_row_, place.group)),
          x_(operands.x.at<T>(system_, first_row_, place.group)) {}

    CW_DEVICE Coefficients load_coefficients() const {
        return load_band<T, Rows>(operands_.matrix, system_, first_row_);
    }
    CW_DEVICE Segment<T> factor(const Coefficients& band) { return leaf_.factor(band); }
    CW_DEVICE Leaf<T, Rows>& factors() { return leaf_; }

    CW_DEVICE Values load(int64_t column, bool real) const {
        return load_run<Rows>(operands_.b, b_ + column * operands_.b.column_stride, real ? count_ : 0);
    }

    CW_DEVICE Pair<T> forward(Values& values) const { return leaf_.forward(values); }

    CW_DEVICE void finish(int64_t column, bool real, Values& values, const Joints<T>& joints) const {
        leaf_.backward(values, joints);
        store_run(operands_.x, x_ + column * operands_.x.column_stride, real ? count_ : 0, values);
    }

  private:
    const Operands& operands_;
    int64_t system_;
    int64_t first_row_;
    int count_;
    const T* b_;
    T* x_;
    Leaf<T, Rows> leaf_;
};

// Rows that come in whole chunks, all within a load's window of the block's first. With no branch among the loads,
// AMD's compiler leaves them all in flight together.
template <class T, int Rows>
class ChunkLeaf {
  public:
    using Scalar = T;
    using Coefficients = Band<T, Rows>;
    using Values = Vector<T, Rows>;
    using Params = Operands;
    static constexpr int length = Rows;

    CW_DEVICE ChunkLeaf(const Operands& operands, const Place& place)
        : operands_(operands), place_(place),
          left_(place.real ? within_tile(operands.matrix.rows - place.index * Rows, Rows + 1) : 0),
          b_offset_(offset_in(operands.b)), x_offset_(offset_in(operands.x)) {}

    CW_DEVICE Coefficients load_coefficients() const {
        const auto diagonal = [&](const View& view)
                                  CW_INLINE_LAMBDA { return load_chunks(base_in(view, 0), offset_in(view), left_); };
        return {diagonal(operands_.matrix.lower), diagonal(operands_.matrix.diagonal),
                diagonal(operands_.matrix.upper)};
    }

    CW_DEVICE Segment<T> factor(Coefficients band) {
        if (place_.index == 0) band.lower[0] = T{};
        CW_UNROLL
        for (int row = 0; row < Rows; ++row) {
            if (row / chunk_rows * chunk_rows >= left_) band.diagonal[row] = scalar_cast<T>(1);
            if (row % chunk_rows == chunk_rows - 1 && row + 1 == left_) band.upper[row] = T{};
        }
        return leaf_.factor(band);
    }
    CW_DEVICE Leaf<T, Rows>& factors() { return leaf_; }

    CW_DEVICE Values load(int64_t column, bool real) const {
        return load_chunks(base_in(operands_.b, column), b_offset_, real ? left_ : 0);
    }

    CW_DEVICE Pair<T> forward(Values& values) const { return leaf_.forward(values); }

    // Neighbouring lanes trade chunks, so that each store fills whole 32-byte sectors.
    CW_DEVICE void finish(int64_t column, bool real, Values& values, const Joints<T>& joints) const {
        leaf_.backward(values, joints);
        const bool odd = (thread_index() & 1) != 0;
        uint32_t offsets[2] = {x_offset_, shuffle_xor<1>(x_offset_)};
        int rows[2] = {real ? left_ : 0, shuffle_xor<1>(real ? left_ : 0)};
        swap_if(odd, offsets[0], offsets[1]);
        swap_if(odd, rows[0], rows[1]);
        const int skipped = odd ? chunk_rows : 0;
        char* const base = base_in(operands_.x, column) + (odd ? chunk_bytes : 0);

        CW_UNROLL
        for (int row = 0; row < Rows; row += 2 * chunk_rows) {
            Vector<T, chunk_rows> chunks[2];
            CW_UNROLL
            for (int index = 0; index < chunk_rows; ++index) {
                T kept = values[row + index];
                T traded = values[row + chunk_rows + index];
                swap_if(odd, kept, traded);
                traded = shuffle_xor<1>(traded);
                swap_if(odd, kept, traded);
                chunks[0][index] = kept;
                chunks[1][index] = traded;
            }
            CW_UNROLL
            for (int lane = 0; lane < 2; ++lane) {
                if (row + skipped < rows[lane]) store(base + offsets[lane] + row * sizeof(T), chunks[lane]);
            }
        }
    }

  private:
    static constexpr int chunk_rows = chunk_bytes / sizeof(T);

    [[nodiscard]] CW_DEVICE char* base_in(const View& view, int64_t column) const {
        const int64_t first_row = place_.block_index * Rows;
        return reinterpret_cast<char*>(view.at<T>(place_.block_system, 0, column) + first_row);
    }

    [[nodiscard]] CW_DEVICE uint32_t offset_in(const View& view) const {
        const auto low = [](int64_t value) { return static_cast<uint32_t>(value); };
        return (low(place_.system - place_.block_system) * low(view.system_stride) +
                low(place_.group) * low(view.column_stride) + low(place_.index - place_.block_index) * Rows) *
               low(sizeof(T));
    }

    static CW_DEVICE Values load_chunks(const char* base, uint32_t offset, int rows) {
        Values values;
        CW_UNROLL
        for (int row = 0; row < Rows; row += chunk_rows) {
            const auto chunk = bit_cast<Vector<T, chunk_rows>>(
                load_chunk_or_zero(base, offset + row / chunk_rows * chunk_bytes, row < rows));
            CW_UNROLL
            for (int index = 0; index < chunk_rows; ++index) values[row + index] = chunk[index];
        }
        return values;
    }

    const Operands& operands_;
    Place place_;
    int left_; // rows from its first to the end of the system, counted up to Rows + 1
    uint32_t b_offset_;
    uint32_t x_offset_;
    Leaf<T, Rows> leaf_;
};

template <class T>
class SegmentLeaf {
  public:
    using Scalar = T;
    using Coefficients = Segment<T>;
    using Values = Pair<T>;
    using Params = Chain<T>;
    static constexpr int length = 1;

    CW_DEVICE SegmentLeaf(const Chain<T>& chain, const Place& place)
        : chain_(chain), place_(place), real_(place.real && place.index < chain.length) {}

    CW_DEVICE Coefficients load_coefficients() const {
        // Padding says that its two joints are equal.
        const T one = scalar_cast<T>(1);
        Segment<T> segment{{{one, T{}, -one, T{}}, {T{}, one, T{}, -one}}, 1};
        if (real_) copy_numbers(segment, chain_.segment(place_.system, place_.index));
        return segment;
    }
    CW_DEVICE Segment<T> factor(const Coefficients& segment) const { return segment; }

    CW_DEVICE Values load(int64_t column, bool real) const {
        Values sides{};
        if (real_ && real) sides = value(column).left;
        return sides;
    }

    CW_DEVICE Pair<T> forward(Values& values) const { return values; }

    CW_DEVICE void finish(int64_t column, bool real, Values& /*values*/, const Joints<T>& joints) const {
        if (real_ && real) copy_numbers(value(column), joints);
    }

  private:
    CW_DEVICE Joints<T>& value(int64_t column) const {
        return chain_.value(place_.system, place_.group + column, place_.index);
    }

    const Chain<T>& chain_;
    Place place_;
    bool real_;
};

} // namespace cw::tridiagonal
