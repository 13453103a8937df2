// What the two kernels that quantise rows share.
#pragma once

#include "ops/quant/quantize_rows/block_scales.hpp"
#include "tile/activation.hpp"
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
// Only with `Extras` does it heed a gate, experts and blocks.
template <class Runs, int Count, bool Extras = false>
class RowPiece {
  public:
    using Values = Vector<float, Runs::length>;

    CW_DEVICE RowPiece(const RowQuantisation& problem, int64_t row, int spacing)
        : problem_(problem), row_(row), source_row_(row), spacing_(spacing) {
        if (!Extras || !problem.smooth_ids.present() || row >= problem.rows) return;
        const Quotient pair = divide(row, problem.top_k);
        source_row_ = pair.whole;
        expert_ = problem.smooth_ids.at(pair.rest, pair.whole);
    }

    [[nodiscard]] CW_DEVICE bool has_bad_expert() const { return expert_ != -1 && !has_expert(); }

    CW_DEVICE void read(int64_t first_column, bool adds_residual) {
        move_to(first_column);
        typename Runs::Raw x[Count];
        fetch(problem_.x, source_row_, x);
        CW_UNROLL
        for (int run = 0; run < Count; ++run) values_[run] = Runs::floats(problem_.x, x[run]);
        if constexpr (Extras) {
            combine(
                problem_.gate, source_row_, [](float value, float gate) { return value * gate; }, problem_.activation);
        }
        if (adds_residual)
            combine(problem_.residual, source_row_, [](float value, float term) { return value + term; });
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
        combine(problem_.weight, 0, [](float value, float factor) { return value * factor; });
        combine(problem_.bias, 0, [](float value, float term) { return value + term; });
    }

    CW_DEVICE void smooth() {
        if constexpr (Extras) {
            if (!has_expert()) {
                CW_UNROLL
                for (Values& run : values_) run = {};
                return;
            }
        }
        combine(problem_.smooth, expert_, [](float value, float factor) { return value * factor; });
    }

    // As bits, in whose order NaN is the largest of all.
    [[nodiscard]] CW_DEVICE uint32_t largest(int first_run = 0, int end_run = Count) const {
        uint32_t bits = 0;
        CW_UNROLL
        for (int run = first_run; run < end_run; ++run) {
            CW_UNROLL
            for (const float value : values_[run].values) bits = larger(bits, bit_cast<uint32_t>(value) & 0x7FFFFFFFU);
        }
        return bits;
    }

    CW_DEVICE void write_codes(float factor) const {
        Vector<float, Count> factors;
        CW_UNROLL
        for (float& each : factors.values) each = factor;
        write(factors);
    }

    // By whole waves. A block is the runs of some neighbouring lanes.
    CW_DEVICE void write_blocks() const {
        const int lanes = problem_.block_size / Runs::length;
        Vector<float, Count> factors;
        CW_UNROLL
        for (int run = 0; run < Count; ++run) {
            const bool writes = has(run) && (thread_index() & (lanes - 1)) == 0;
            factors[run] =
                settle_block_scale(problem_, row_, column(run), largest_among(largest(run, run + 1), lanes), writes);
        }
        write(factors);
    }

  private:
    CW_DEVICE void move_to(int64_t first_column) {
        first_ = first_column;
        left_ = row_ < problem_.rows ? within_tile(problem_.width - first_, Count * spacing_) : 0;
    }
    [[nodiscard]] CW_DEVICE bool has(int run) const { return run * spacing_ < left_; }
    [[nodiscard]] CW_DEVICE int64_t column(int run) const { return first_ + run * spacing_; }

    [[nodiscard]] CW_DEVICE bool has_expert() const { return in_range(expert_, problem_.experts); }

    CW_DEVICE void fetch(const FloatMatrix& matrix, int64_t row, typename Runs::Raw (&raw)[Count]) const {
        CW_UNROLL
        for (int run = 0; run < Count; ++run) raw[run] = Runs::fetch(matrix, row, column(run), has(run));
    }

    template <class Combine>
    CW_DEVICE void combine(const FloatMatrix& matrix, int64_t row, const Combine& with,
                           cw_activation activation = CW_ACTIVATION_NONE) {
        if (!matrix.present()) return;
        typename Runs::Raw raw[Count];
        fetch(matrix, row, raw);
        CW_UNROLL
        for (int run = 0; run < Count; ++run) {
            Values other = Runs::floats(matrix, raw[run]);
            activate(activation, other);
            CW_UNROLL
            for (int index = 0; index < Runs::length; ++index)
                values_[run][index] = with(values_[run][index], other[index]);
        }
    }

    CW_DEVICE void write(const Vector<float, Count>& factors) const {
        uint8_t* const line = problem_.q + row_ * problem_.q_row_stride;
        CW_UNROLL
        for (int run = 0; run < Count; ++run) {
            if (!has(run)) continue;
            Values values = values_[run];
            CW_UNROLL
            for (float& value : values.values) value *= factors[run];
            const Int8Rounding rounding = Int8Rounding::around(0, -127);
            if constexpr (Runs::length == 1) {
                line[column(run) * problem_.q_column_stride] = static_cast<uint8_t>(
                    problem_.q_dtype == CW_I8 ? rounding.round(values[0]) : problem_.format.encode(values[0]));
            } else if (Extras && problem_.q_dtype == CW_U8) {
                store_codes(line, column(run) / 2, Vector<uint32_t, 1>{to_e2m1(values)});
            } else {
                using Words = Vector<uint32_t, Runs::length / 4>;
                store_codes(line, column(run),
                            problem_.q_dtype == CW_I8 ? bit_cast<Words>(to_int8(values, rounding))
                                                      : encode_float8(problem_.q_dtype, values));
            }
        }
    }

    template <int Words>
    CW_DEVICE void store_codes(uint8_t* line, int64_t first, const Vector<uint32_t, Words>& words) const {
        if constexpr (std::is_same_v<Runs, GatheredRuns>) {
            CW_UNROLL
            for (int byte = 0; byte < 4 * Words; ++byte)
                line[(first + byte) * problem_.q_column_stride] = static_cast<uint8_t>(words[byte / 4] >> byte % 4 * 8);
        } else {
            store(line + first, words);
        }
    }

    const RowQuantisation& problem_;
    int64_t row_;
    int64_t source_row_;
    int64_t expert_ = 0;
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
    const float limit = problem.largest_code();
    // A scale stays a normal number, whose inverse is finite; a tiny row then uses only the smaller codes.
    const float least = limit * 0x1p-126F;
    const float range = largest > 0 && largest < least ? least : largest;
    if (team.lane == 0 && row < problem.rows)
        static_cast<float*>(problem.scales)[row * problem.scale_stride] = range / limit;
    return range > 0 ? limit / range : 0;
}

} // namespace cw::quant
