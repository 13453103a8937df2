// What the two kernels that quantise rows share.
#pragma once

#include "ops/quant/quantize_rows/problem.hpp"
#include "tile/rows/row_moments.hpp"
#include "tile/rows/row_team.hpp"
#include "tile/saturate.hpp"

namespace cw::quant {

struct RowParams {
    RowQuantisation problem;
    int team_shift;
    int64_t blocks;
};

// A thread's `Count` runs of a row, a team's width apart. What lies beyond the row stays zero.
template <class Runs, int Count>
class RowPiece {
  public:
    using Values = Vector<float, Runs::length>;

    CW_DEVICE RowPiece(const RowQuantisation& problem, int64_t row, int spacing)
        : problem_(problem), row_(row), spacing_(spacing) {}

    CW_DEVICE void read(int64_t first_column, bool adds_residual) {
        move_to(first_column);
        typename Runs::Raw x[Count];
        fetch(problem_.x, x);
        CW_UNROLL
        for (int run = 0; run < Count; ++run) values_[run] = Runs::floats(problem_.x, x[run]);
        if (adds_residual) combine(problem_.residual, [](float value, float term) { return value + term; });
    }

    // In place of `read`, for values that the caller has fetched.
    CW_DEVICE void take(int64_t first_column, const Vector<Values, Count>& values) {
        move_to(first_column);
        CW_UNROLL
        for (int run = 0; run < Count; ++run) values_[run] = values[run];
    }

    // The sum of `term(value)`.
    template <class Term>
    [[nodiscard]] CW_DEVICE float sum(const Term& term) const {
        float total = 0;
        CW_UNROLL
        for (int run = 0; run < Count; ++run) {
            CW_UNROLL
            for (const float value : values_[run].values) total += has(run) ? term(value) : 0;
        }
        return total;
    }

    CW_DEVICE void write_sum() const {
        CW_UNROLL
        for (int run = 0; run < Count; ++run) {
            if (problem_.residual_out.present() && has(run))
                Runs::write(problem_.residual_out, row_, column(run), values_[run]);
        }
    }

    CW_DEVICE void normalise(const RowMoments& moments, float inverse_deviation) {
        CW_UNROLL
        for (int run = 0; run < Count; ++run) {
            CW_UNROLL
            for (float& value : values_[run].values) value = has(run) ? moments.centred(value) * inverse_deviation : 0;
        }
        combine(problem_.weight, [](float value, float factor) { return value * factor; });
        combine(problem_.bias, [](float value, float term) { return value + term; });
    }

    CW_DEVICE void smooth() {
        combine(problem_.smooth, [](float value, float factor) { return value * factor; });
    }

    // As bits, in whose order NaN is the largest of all.
    [[nodiscard]] CW_DEVICE uint32_t largest() const {
        uint32_t bits = 0;
        CW_UNROLL
        for (const Values& run : values_) {
            CW_UNROLL
            for (const float value : run.values) bits = larger(bits, bit_cast<uint32_t>(value) & 0x7FFFFFFFU);
        }
        return bits;
    }

    CW_DEVICE void write_codes(float factor) const {
        if (problem_.q_dtype == CW_I8) {
            write([&](float value) CW_INLINE_LAMBDA { return Int8Rounding::around(0, -127).round(value * factor); });
        } else {
            write([&](float value) CW_INLINE_LAMBDA { return problem_.format.encode(value * factor); });
        }
    }

  private:
    CW_DEVICE void move_to(int64_t first_column) {
        first_ = first_column;
        left_ = row_ < problem_.rows ? within_tile(problem_.width - first_, Count * spacing_) : 0;
    }
    [[nodiscard]] CW_DEVICE bool has(int run) const { return run * spacing_ < left_; }
    [[nodiscard]] CW_DEVICE int64_t column(int run) const { return first_ + run * spacing_; }

    CW_DEVICE void fetch(const FloatMatrix& matrix, typename Runs::Raw (&raw)[Count]) const {
        CW_UNROLL
        for (int run = 0; run < Count; ++run) raw[run] = Runs::fetch(matrix, row_, column(run), has(run));
    }

    template <class Combine>
    CW_DEVICE void combine(const FloatMatrix& matrix, const Combine& with) {
        if (!matrix.present()) return;
        typename Runs::Raw raw[Count];
        fetch(matrix, raw);
        CW_UNROLL
        for (int run = 0; run < Count; ++run) {
            const Values other = Runs::floats(matrix, raw[run]);
            CW_UNROLL
            for (int index = 0; index < Runs::length; ++index)
                values_[run][index] = with(values_[run][index], other[index]);
        }
    }

    template <class Encode>
    CW_DEVICE void write(const Encode& encode) const {
        CW_UNROLL
        for (int run = 0; run < Count; ++run) {
            if (!has(run)) continue;
            const Values& values = values_[run];
            uint8_t* const line = problem_.q + row_ * problem_.q_row_stride;
            if constexpr (Runs::length == 1) {
                line[column(run) * problem_.q_column_stride] = static_cast<uint8_t>(encode(values[0]));
            } else {
                Vector<uint32_t, Runs::length / 4> words;
                CW_UNROLL
                for (int index = 0; index < Runs::length; index += 4) {
                    words[index / 4] = low_bytes(encode(values[index]), encode(values[index + 1]),
                                                 encode(values[index + 2]), encode(values[index + 3]));
                }
                store(line + column(run), words);
            }
        }
    }

    const RowQuantisation& problem_;
    int64_t row_;
    int spacing_;
    int64_t first_ = 0;
    int left_ = 0;
    Values values_[Count];
};

// Writes a row's scale from each lane's RowPiece::largest, and returns what turns its values into codes.
template <int WaveSize, int Threads>
CW_DEVICE float settle_scale(const RowQuantisation& problem, int64_t row, const Team<Threads>& team,
                             TeamReducer<WaveSize, Threads>& reducer, uint32_t own_largest) {
    const float largest = reducer.reduce({bit_cast<float>(own_largest)}, [](float first, float second) {
        return bit_cast<float>(larger(bit_cast<uint32_t>(first), bit_cast<uint32_t>(second)));
    })[0];
    const float limit = problem.q_dtype == CW_I8 ? 127 : problem.format.largest;
    // A scale stays a normal number, whose inverse is finite; a tiny row then uses only the smaller codes.
    const float least = limit * 0x1p-126F;
    const float range = largest > 0 && largest < least ? least : largest;
    if (team.lane == 0 && row < problem.rows) problem.scales[row * problem.scale_stride] = range / limit;
    return range > 0 ? limit / range : 0;
}

} // namespace cw::quant
