// Brings a value for each of a tile's `N` columns to the wgmma sums that are still in a wave's registers. The lanes
// share the values out, so they take few registers, and can be loaded before the main loop.
#pragma once

#include "tile/product/line_values.hpp"
#include "tile/wave.hpp"

namespace cw {

template <class T, int N>
class ColumnValues {
  public:
    // Of the tile's columns, `columns` exist: at least one.
    CW_DEVICE ColumnValues(const LineValues<T>& values, int64_t first_column, int columns, T if_absent = 0) {
        const int lane = opaque(thread_index()) & 31;
        CW_UNROLL
        for (int part = 0; part < N / 32; ++part) {
            own_[part] = values.present ? values.at(first_column + smaller(32 * part + lane, columns - 1)) : if_absent;
        }
    }

    // For this lane's two columns of the eight from `first` on: sums first / 2 to first / 2 + 3 take them in turn.
    [[nodiscard]] CW_DEVICE Vector<T, 2> pair(int first) const {
        const int lane = first % 32 + (thread_index() & 3) * 2;
        return {shuffle(own_[first / 32], lane), shuffle(own_[first / 32], lane + 1)};
    }

    // Whether any column's value passes `test`. The whole wave must ask.
    template <class Test>
    [[nodiscard]] CW_DEVICE bool any(const Test& test) const {
        bool found = false;
        CW_UNROLL
        for (const T value : own_) found |= test(value);
        return ballot(found) != 0;
    }

    // Calls `visit(index, value)` for each of a lane's N / 2 sums.
    template <class Visit>
    CW_DEVICE void for_each_sum(const Visit& visit) const {
        CW_UNROLL
        for (int first = 0; first < N; first += 8) {
            const Vector<T, 2> values = pair(first);
            CW_UNROLL
            for (int index = 0; index < 4; ++index) visit(first / 2 + index, values[index % 2]);
        }
    }

  private:
    T own_[N / 32];
};

} // namespace cw
