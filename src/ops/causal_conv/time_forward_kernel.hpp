// The forward pass where time is contiguous. Lanes share nothing but the cache.
#pragma once

#include "ops/causal_conv/time_runs.hpp"

namespace cw::causal_conv {

// A lane loads `Together` runs before it works on them.
template <class T, int Together, int ResidentBlocks>
struct TimeForward : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 128;
    static constexpr int resident_blocks = ResidentBlocks;
    static constexpr int length = tokens_in_a_run<T>;

    struct Params {
        Forward problem;
        Pieces pieces;
        const uint32_t* masks;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Forward& problem = params.problem;
        const Team<threads> team(params.pieces.team_shift);
        const Piece<T> piece(problem, params.pieces, problem.y, block * team.count + team.index);
        const int stride = team.lanes * length;
        const int end = params.pieces.steps * stride;
        int token = team.lane * length;
        const T* x = piece.address(problem.x, token);
        T* y = piece.address(problem.y, token);
        const auto whole = piece.whole_runs(is_aligned(x, chunk_bytes));
        const Filter filter = load_filters<1>(problem, piece.channel)[0];

        const auto convolve = [&](const InputRun<T>& run) CW_INLINE_LAMBDA {
            Vector<float, length> outputs;
            run.for_each_token(problem.has_silu,
                               [&](int index, const Window& window, TapMask mask, bool has_silu)
                                   CW_INLINE_LAMBDA { outputs[index] = filter.output(window, mask, has_silu); });
            return outputs;
        };
        while (token < end && piece.reaches(token)) {
            // The same answer for the whole team, whose lanes would otherwise drift apart.
            const int first = token - team.lane * length;
            const int last = first + Together * stride - length;
            if (last < end && whole.hold(first) && whole.hold(last)) {
                InputRun<T> runs[Together];
                CW_UNROLL
                for (InputRun<T>& run : runs) {
                    run = piece.fetch(x, params.masks, token);
                    x += stride;
                    token += stride;
                }
                CW_UNROLL
                for (const InputRun<T>& run : runs) {
                    store(y, bit_cast<RawTokens<T>>(from_floats<T>(convolve(run))));
                    y += stride;
                }
            } else {
                piece.write(y, token,
                            convolve(whole.hold(token) ? piece.fetch(x, params.masks, token)
                                                       : piece.gather(x, params.masks, token)));
                x += stride;
                y += stride;
                token += stride;
            }
        }
    }
};

} // namespace cw::causal_conv
