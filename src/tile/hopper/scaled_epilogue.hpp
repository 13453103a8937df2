// ScaledEpilogue on Hopper: what its `finish` does before the dense epilogue, for sums that are still in registers.
#pragma once

#include "tile/hopper/column_values.hpp"
#include "tile/hopper/row_store.hpp"
#include "tile/product/scaled_epilogue.hpp"

namespace cw {

template <class Form>
class RegisterEpilogue<ScaledEpilogue, Form> {
    static constexpr int n = Form::Tile::n;
    static constexpr bool is_int8 = Form::has_integer_sums;

  public:
    static constexpr bool leaves_rows_to_tma = true;

    CW_DEVICE RegisterEpilogue(const ScaledEpilogue& epilogue, Origin origin)
        : rows_(epilogue.row_scales.present ? of_rows(epilogue, epilogue.row_scales, origin) : Vector<float, 2>{1, 1}),
          columns_(epilogue.column_scales, origin.column, columns_from(epilogue, origin), 1) {}

    CW_DEVICE bool try_to_apply(float (&sums)[n / 2], const ScaledEpilogue& epilogue, Origin origin) const {
        if (could_overflow(epilogue, origin)) return false;
        if (is_int8 && epilogue.zero_points.present) {
            const auto zeros = of_rows(epilogue, epilogue.zero_points, origin);
            const ColumnValues<int32_t, n> totals(epilogue.column_sums, origin.column, columns_from(epilogue, origin));
            totals.for_each_sum([&](int index, int32_t total) {
                sums[index] = bit_cast<float>(bit_cast<int32_t>(sums[index]) - zeros[index / 2 % 2] * total);
            });
        }
        columns_.for_each_sum([&](int index, float scale) {
            const float sum = is_int8 ? static_cast<float>(bit_cast<int32_t>(sums[index])) : sums[index];
            sums[index] = sum * rows_[index / 2 % 2] * scale;
        });
        return true;
    }

  private:
    // In any of the wave's rows. With a zero point that is an int8, k's limit rules it out.
    [[nodiscard]] CW_DEVICE bool could_overflow(const ScaledEpilogue& epilogue, Origin origin) const {
        bool could = ScaledEpilogue::is_huge(rows_[0]) || ScaledEpilogue::is_huge(rows_[1]);
        if (is_int8 && epilogue.zero_points.present) {
            const auto zeros = of_rows(epilogue, epilogue.zero_points, origin);
            could = could || smaller(zeros[0], zeros[1]) < INT8_MIN || larger(zeros[0], zeros[1]) > INT8_MAX;
        }
        return ballot(could) != 0;
    }

    static CW_DEVICE int columns_from(const ScaledEpilogue& epilogue, Origin origin) {
        return within_tile(epilogue.dense.columns - origin.column, n);
    }

    template <class T>
    static CW_DEVICE Vector<T, 2> of_rows(const ScaledEpilogue& epilogue, const LineValues<T>& values, Origin origin) {
        const int64_t row = origin.row + (opaque(thread_index()) & 31) / 4;
        const int64_t last = epilogue.dense.rows - 1;
        return {values.at(smaller(row, last)), values.at(smaller(row + 8, last))};
    }

    Vector<float, 2> rows_;
    ColumnValues<float, n> columns_;
};

} // namespace cw
