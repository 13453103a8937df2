// A team makes up to four passes over its row: mean, variance, largest value, codes; blocks take the last two
// together. A row that fits in the team's registers is read for the first only; a longer one is read, a piece at a
// time, for each.
#pragma once

#include "ops/quant/quantize_rows/row_piece.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::quant {

template <int WaveSize, class Runs, bool Held, int Threads, int Resident, int Count, bool Extras>
struct QuantiseRows : KernelDefaults {
    using Arch = Wave<WaveSize>;
    using Reducer = TeamReducer<WaveSize, Threads>;
    using Params = RowParams;
    using SharedStorage = typename Reducer::Storage;
    static constexpr int threads = Threads;
    static constexpr int resident_blocks = Resident;

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const RowQuantisation& problem = params.problem;
        const Team<Threads> team(params.team_shift);
        Reducer reducer(team, shared);
        const int64_t row = block * team.count + team.index;
        RowPiece<Runs, Count, Extras> piece(problem, row, team.lanes * Runs::length);
        if (Extras && team.lane == 0 && piece.has_bad_expert())
            add_to_counter(problem.bad_count, row < problem.rows ? 1 : 0);
        if constexpr (Held) piece.read(team.lane * Runs::length, true);
        const auto pass = [&](const auto& visit) CW_INLINE_LAMBDA {
            if constexpr (Held) {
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

        const bool normalises = problem.norm != CW_QUANTIZE_NO_NORM;
        RowMoments moments{};
        float inverse_deviation = 1;
        if (normalises) {
            const bool centres = problem.norm == CW_QUANTIZE_LAYER_NORM;
            const float mean = centres ? average([](float value) { return value; }) : 0;
            const float variance = average([&](float value) { return (value - mean) * (value - mean); });
            moments = checked_moments(reducer, mean, variance, centres, problem.epsilon, average);
            inverse_deviation = moments.inverse_deviation(problem.epsilon).scaled;
        }
        const auto transform = [&]() CW_INLINE_LAMBDA {
            if (normalises) piece.normalise(moments, inverse_deviation);
            piece.smooth();
        };

        // The sum may overwrite an input, so it is written by the last pass that reads.
        if constexpr (Extras && Runs::length > 1) {
            if (problem.block_size != 0) {
                return pass([&]() CW_INLINE_LAMBDA {
                    piece.write_sum();
                    transform();
                    piece.write_blocks();
                });
            }
        }
        uint32_t own_largest = 0;
        pass([&]() CW_INLINE_LAMBDA {
            if constexpr (Held) piece.write_sum();
            transform();
            own_largest = larger(own_largest, piece.largest());
        });
        const float factor = settle_scale(problem, row, team, reducer, own_largest);
        pass([&]() CW_INLINE_LAMBDA {
            if constexpr (!Held) {
                piece.write_sum();
                transform();
            }
            piece.write_codes(factor);
        });
    }
};

} // namespace cw::quant
