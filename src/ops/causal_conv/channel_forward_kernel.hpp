// The forward pass where channels are contiguous; and, with runs of one element, for any strides.
#pragma once

#include "ops/causal_conv/channel_strips.hpp"

namespace cw::causal_conv {

// A thread loads `Together` tokens before it works on them.
template <class Runs, int Together, int ResidentBlocks>
struct ChannelForward : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 128;
    static constexpr int resident_blocks = one_fewer_with < feature::tight_registers, ResidentBlocks,
                         ResidentBlocks == 6 > ;
    static_assert(Together <= tokens_in_a_word);

    struct Params {
        Forward problem;
        Strips strips;
        const uint32_t* masks;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Forward& problem = params.problem;
        const Strip<Runs, threads> strip(problem, params.strips, Team<threads>(params.strips.team_shift), block);
        const int tokens = smaller(strip.room, params.strips.tokens);
        if (tokens == 0) return;
        Cursor<Runs> x(strip.of(problem.x, most_taps - 1));
        Cursor<Runs> y(strip.of(problem.y));
        Windows<Runs> windows(problem.x.first, x, strip.first);
        const auto filters = load_filters<Runs::length>(problem, strip.channel);
        windows.prime();

        const auto convolve = [&](int count, uint32_t masks, bool has_silu) CW_INLINE_LAMBDA {
            typename Runs::Raw inputs[Together];
            CW_UNROLL
            for (int slot = 0; slot < Together; ++slot) inputs[slot] = x.fetch(slot < count);
            CW_UNROLL
            for (int slot = 0; slot < Together; ++slot) {
                windows.push(inputs[slot]);
                Vector<float, Runs::length> outputs;
                CW_UNROLL
                for (int index = 0; index < Runs::length; ++index) {
                    outputs[index] = filters[index].output(windows[index], mask_of(masks, slot), has_silu);
                }
                y.write(outputs, slot < count);
            }
        };
        for (int base = 0; base < tokens; base += Together) {
            const uint32_t masks = masks_from(params.masks, problem, strip.batch, strip.first + base);
            // The usual case gets code with no tests in it.
            if (Runs::length > 1 && masks == open_word && problem.has_silu && base + Together <= tokens) {
                convolve(Together, open_word, true);
            } else {
                convolve(tokens - base, masks, problem.has_silu);
            }
        }
    }
};

} // namespace cw::causal_conv
