// The backward pass where channels are contiguous; and, with runs of one element, for any strides.
// A token's dx is complete three tokens later, so a thread walks that far past its strip.
#pragma once

#include "ops/causal_conv/channel_strips.hpp"

namespace cw::causal_conv {

// A thread loads `Together` tokens before it works on them.
template <class Runs, int Together, int ResidentBlocks>
struct ChannelBackward : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 128;
    static constexpr int resident_blocks = ResidentBlocks;
    static constexpr int length = Runs::length;
    static constexpr int overlap = most_taps - 1;
    static_assert(overlap < Together && Together <= tokens_in_a_word);

    struct Params {
        Backward problem;
        Strips strips;
        const uint32_t* masks;
        float* partials; // [parts, gradient_planes, channels]
    };

    struct SharedStorage {
        Vector<float, length> runs[threads];
    };

    static CW_DEVICE void walk(const Params& params, const Strip<Runs, threads>& strip,
                               FilterGradient (&gradients)[length]) {
        const Backward& problem = params.problem;
        const int owned = smaller(strip.room, params.strips.tokens);
        const int read = smaller(strip.room, owned + overlap);
        Cursor<Runs> x(strip.of(problem.x, overlap));
        Cursor<Runs> dy(strip.of(problem.dy));
        Cursor<Runs> dx(strip.of(problem.dx, overlap));
        Windows<Runs> windows(problem.x.first, x, strip.first);
        const auto filters = load_filters<length>(problem, strip.channel);
        windows.prime();
        Window dinputs[length]{};

        // If `whole`, all the tokens are in the row, and all but the last `overlap` are the strip's own.
        const auto convolve = [&](int base, bool whole, uint32_t masks, bool has_silu) CW_INLINE_LAMBDA {
            typename Runs::Raw inputs[Together];
            typename Runs::Raw doutputs[Together];
            CW_UNROLL
            for (int slot = 0; slot < Together; ++slot) {
                inputs[slot] = x.fetch(whole || base + slot < read);
                doutputs[slot] = dy.fetch(whole || base + slot < read);
            }
            CW_UNROLL
            for (int slot = 0; slot < Together; ++slot) {
                const int token = base + slot;
                const bool is_own = (whole && slot < Together - overlap) || token < owned;
                const TapMask mask = mask_of(masks, slot);
                const auto upstream = Runs::floats(problem.dy.first, doutputs[slot]);
                windows.push(inputs[slot]);
                Vector<float, length> complete;
                CW_UNROLL
                for (int index = 0; index < length; ++index) {
                    const float dsum = filters[index].dsum(windows[index], mask, has_silu, upstream[index]);
                    add_token(gradients[index], windows[index], is_own ? mask : 0, dsum);
                    filters[index].spread(dinputs[index], mask, dsum);
                    complete[index] = dinputs[index].at[overlap];
                }
                dx.write(complete, (slot >= overlap || base > 0) && (whole || token - overlap < owned));
            }
        };
        for (int base = 0; base < owned + overlap; base += Together) {
            const uint32_t masks = masks_from(params.masks, problem, strip.batch, strip.first + base);
            // The usual case gets code with few tests in it.
            if (length > 1 && masks == open_word && problem.has_silu && base + Together <= read) {
                convolve(base, true, open_word, true);
            } else {
                convolve(base, false, masks, problem.has_silu);
            }
        }
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Backward& problem = params.problem;
        const Team<threads> team(params.strips.team_shift);
        const Strip<Runs, threads> strip(problem, params.strips, team, block);
        FilterGradient gradients[length]{};
        if (strip.room != 0) walk(params, strip, gradients);

        if (!problem.sums_tokens()) return;
        CW_UNROLL
        for (int plane = 0; plane < gradient_planes; ++plane) {
            Vector<float, length> run;
            CW_UNROLL
            for (int index = 0; index < length; ++index) run[index] = gradients[index][plane];
            float* const partial = params.partials + (strip.part * gradient_planes + plane) * problem.channels;
            team.sum_over_teams(run, shared.runs, partial + strip.block_channel,
                                problem.channels - strip.block_channel);
        }
    }
};

} // namespace cw::causal_conv
