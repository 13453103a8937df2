// A team makes up to four passes over its row: mean, variance, largest value, codes. A row that fits in the team's
// registers is read for the first only; a longer one is read, a piece at a time, for each.
#pragma once

#include "ops/quant/row_quantisation.hpp"
#include "platform/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/row_team.hpp"
#include "tile/saturate.hpp"

namespace cw::quant {

enum class RowPasses : uint8_t {
    plain, // held in registers, with no residual or norm
    held,
    streamed,
};

// A thread's `Count` runs of a row, a team's width apart. What lies beyond the row stays zero.
template <class Runs, int Count>
class RowPiece {
  public:
    using Values = Vector<float, Runs::length>;

    CW_DEVICE RowPiece(const RowQuantisation& problem, int64_t row, int spacing)
        : problem_(problem), row_(row), spacing_(spacing) {}

    CW_DEVICE void read(int64_t first_column, bool adds_residual) {
        first_ = first_column;
        left_ = row_ < problem_.rows ? within_tile(problem_.width - first_, Count * spacing_) : 0;
        typename Runs::Raw x[Count];
        fetch(problem_.x, x);
        CW_UNROLL
        for (int run = 0; run < Count; ++run) values_[run] = Runs::floats(problem_.x, x[run]);
        if (adds_residual) combine(problem_.residual, [](float value, float term) { return value + term; });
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

    CW_DEVICE void normalise(float mean, float inverse_deviation) {
        CW_UNROLL
        for (int run = 0; run < Count; ++run) {
            CW_UNROLL
            for (float& value : values_[run].values) value = has(run) ? (value - mean) * inverse_deviation : 0;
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

template <int WaveSize, class Runs, RowPasses Passes, int Threads, int Resident, int Count>
struct QuantiseRows : KernelDefaults {
    using Arch = Wave<WaveSize>;
    using Reducer = TeamReducer<WaveSize, Threads>;
    using SharedStorage = typename Reducer::Storage;
    static constexpr int threads = Threads;
    static constexpr int resident_blocks = Resident;

    struct Params {
        RowQuantisation problem;
        int team_shift;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        constexpr bool is_held = Passes != RowPasses::streamed;
        constexpr bool is_fused = Passes != RowPasses::plain;
        const RowQuantisation& problem = params.problem;
        const Team<Threads> team(params.team_shift);
        Reducer reducer(team, shared);
        const int64_t row = block * team.count + team.index;
        RowPiece<Runs, Count> piece(problem, row, team.lanes * Runs::length);
        if constexpr (is_held) piece.read(team.lane * Runs::length, is_fused);
        const auto pass = [&](const auto& visit) CW_INLINE_LAMBDA {
            if constexpr (is_held) {
                visit();
            } else {
                CW_NO_UNROLL
                for (int64_t first = 0; first < problem.width; first += team.lanes * Count * Runs::length) {
                    piece.read(first + team.lane * Runs::length, true);
                    visit();
                }
            }
        };
        const auto average = [&](const auto& term) CW_INLINE_LAMBDA {
            float total = 0;
            pass([&]() CW_INLINE_LAMBDA { total += piece.sum(term); });
            return reducer.sum({total})[0] / static_cast<float>(problem.width);
        };

        const bool normalises = is_fused && problem.norm != CW_QUANTIZE_NO_NORM;
        float mean = 0;
        float inverse_deviation = 1;
        if (normalises) {
            if (problem.norm == CW_QUANTIZE_LAYER_NORM) mean = average([](float value) { return value; });
            const float variance = average([&](float value) { return (value - mean) * (value - mean); });
            inverse_deviation = fast_rsqrt(variance + problem.epsilon);
        }
        const auto transform = [&]() CW_INLINE_LAMBDA {
            if (normalises) piece.normalise(mean, inverse_deviation);
            piece.smooth();
        };

        // The sum may overwrite an input, so it is written by the last pass that reads.
        uint32_t own_largest = 0;
        pass([&]() CW_INLINE_LAMBDA {
            if constexpr (is_held && is_fused) piece.write_sum();
            transform();
            own_largest = larger(own_largest, piece.largest());
        });
        const float largest = reducer.reduce({bit_cast<float>(own_largest)}, [](float first, float second) {
            return bit_cast<float>(larger(bit_cast<uint32_t>(first), bit_cast<uint32_t>(second)));
        })[0];

        const float limit = problem.q_dtype == CW_I8 ? 127 : problem.format.largest;
        if (team.lane == 0 && row < problem.rows) problem.scales[row * problem.scale_stride] = largest / limit;
        const float factor = largest >= 0x1p-100F ? limit / largest : 0; // or it could overflow
        pass([&]() CW_INLINE_LAMBDA {
            if constexpr (!is_held) {
                piece.write_sum();
                transform();
            }
            piece.write_codes(factor);
        });
    }
};

} // namespace cw::quant
