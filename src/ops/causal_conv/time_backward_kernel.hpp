// The backward pass where time is contiguous. A run's first tokens add to the dx of the run before it, so a team walks
// its piece from the end and hands those terms down its lanes. A piece's last run is the next piece's first: it is
// computed only for what it hands down.
#pragma once

#include "ops/causal_conv/time_runs.hpp"

namespace cw::causal_conv {

template <int WaveSize, class T, int ResidentBlocks>
struct TimeBackward : KernelDefaults {
    using Arch = Wave<WaveSize>;
    static constexpr int threads = 128;
    static constexpr int resident_blocks = ResidentBlocks;
    static constexpr int length = tokens_in_a_run<T>;
    static constexpr int overlap = most_taps - 1;

    struct Params {
        Backward problem;
        Pieces pieces;
        const uint32_t* masks;
        float* partials; // [batch, pieces, gradient_planes, channels]
    };

    struct Run {
        InputRun<T> x;
        RawTokens<T> dy;
    };

    // dx of the run's own tokens, less what the next run adds; and what this one adds to the run before.
    struct Terms {
        Vector<float, length> own;
        Vector<float, overlap> earlier;
    };

    static CW_DEVICE Terms terms_of(const Run& run, const Filter& filter, bool has_silu, FilterGradient& gradient) {
        const auto dy = to_floats(bit_cast<Vector<T, length>>(run.dy));
        Terms terms;
        Window dinputs{};
        run.x.for_each_token(
            has_silu, [&](int index, const Window& window, TapMask mask, bool activates) CW_INLINE_LAMBDA {
                const float dsum = filter.dsum(window, mask, activates, dy[index]);
                add_token(gradient, window, mask, dsum);
                filter.spread(dinputs, mask, dsum);
                (index < overlap ? terms.earlier[index] : terms.own[index - overlap]) = dinputs.at[overlap];
            });
        CW_UNROLL
        for (int lag = 0; lag < overlap; ++lag) terms.own[length - 1 - lag] = dinputs.at[lag];
        return terms;
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Backward& problem = params.problem;
        const Pieces& pieces = params.pieces;
        const Team<threads> team(pieces.team_shift);
        const Piece<T> piece(problem, pieces, problem.dx, block * team.count + team.index);
        const int next_lane = lane_index<WaveSize>() - team.lane + ((team.lane + 1) & (team.lanes - 1));
        const int stride = team.lanes * length;
        int token = (pieces.steps - 1) * stride + team.lane * length;
        const T* x = piece.address(problem.x, token);
        const T* dy = piece.address(problem.dy, token);
        T* dx = piece.address(problem.dx, token);
        const auto whole = piece.whole_runs(is_aligned(x, chunk_bytes) && is_aligned(dy, chunk_bytes));
        const Filter filter = load_filters<1>(problem, piece.channel)[0];
        FilterGradient gradient{};
        Vector<float, overlap> carried{}; // by lane 0, for the last lane of the next step

        CW_NO_UNROLL
        for (int step = 0; step < pieces.steps; ++step, token -= stride, x -= stride, dy -= stride, dx -= stride) {
            const Run run = whole.hold(token)
                                ? Run{piece.fetch(x, params.masks, token), load_constant<RawTokens<T>>(dy)}
                                : Run{piece.gather(x, params.masks, token), piece.template gather<length>(dy, token)};
            Terms terms = terms_of(run, filter, problem.has_silu, gradient);
            CW_UNROLL
            for (int index = 0; index < overlap; ++index) {
                const float handed = team.lane == 0 ? carried[index] : terms.earlier[index];
                terms.own[length - overlap + index] += shuffle(handed, next_lane);
            }
            carried = terms.earlier;
            if (token < pieces.runs * length) {
                piece.write(dx, token, terms.own);
            } else {
                gradient = {}; // the shared run, which was this lane's first
            }
        }

        if (!problem.sums_tokens()) return;
        reduce_lanes<WaveSize>(gradient, team.lanes,
                               [](float first, float second) CW_INLINE_LAMBDA { return first + second; });
        if (team.lane != 0 || !piece.exists) return;
        const int64_t part = piece.batch * pieces.count + piece.index;
        CW_UNROLL
        for (int plane = 0; plane < gradient_planes; ++plane) {
            params.partials[(part * gradient_planes + plane) * problem.channels + piece.channel] = gradient[plane];
        }
    }
};

} // namespace cw::causal_conv
