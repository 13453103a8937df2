// The forward scan for any problem.
#pragma once

#include "ops/ssm/scan/general_block.hpp"

namespace cw::ssm {

template <class Number>
struct GeneralForwardKernel : KernelDefaults {
    using Arch = AnyChip;
    using SharedStorage = GeneralStorage;
    static constexpr int threads = general_threads;
    static constexpr int resident_blocks = one_fewer_with<feature::tight_registers, 2, !std::is_same_v<Number, float>>;

    struct Params {
        ForwardProblem problem;
        Partition partition;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block_index) {
        const ForwardProblem& problem = params.problem;
        const Partition::Place place = params.partition.place(block_index, 0, 1);
        const Sequence sequence = problem.sequences[place.sequence];
        if (!sequence.slot.live) return;
        const TokenRange range = TokenRange::of(sequence);

        GeneralBlock<Number> block(problem, shared, sequence.row, place.group, place.first_channel, place.channels);
        const int channel = block.own_channel();
        const auto rate = problem.a.read_or_zero<Number>(block.cell(0), block.active());
        auto state = problem.initial_state.read_or_zero<Number>(block.cell(sequence.slot.index),
                                                                block.active() && sequence.continues);
        int64_t start = range.first < range.end ? range.first & -int64_t{checkpoint_interval} : range.end;
        for (; start < range.end; start += checkpoint_interval) {
            if (problem.checkpoints != nullptr && start >= range.first && block.active()) {
                const int64_t offset = problem.checkpoint_offset(sequence.row, start, place.first_channel + channel);
                static_cast<Number*>(problem.checkpoints)[offset + block.own_state()] = state;
            }
            block.enter(start, range);
            shared_sync();
            const auto b = block.b();
            auto outputs = block.c();
            CW_UNROLL
            for (int token = 0; token < checkpoint_interval; ++token) {
                if (token >= block.tokens() || !block.active()) continue;
                const float step = shared.steps[channel][token];
                state = exponential(step * rate) * state + step * shared.u[channel][token] * b[token];
                outputs[token] *= state;
            }
            block.sum_over_states(shared.y, [&](int token) CW_INLINE_LAMBDA { return real_part(outputs[token]); });
            block.for_each_element([&](int element_channel, int token, const Field::Index& index) CW_INLINE_LAMBDA {
                const float y = output_weight<Number> * shared.y[element_channel][token] +
                                problem.d.read_or_zero(index) * shared.u[element_channel][token];
                problem.y.write(index, y);
                problem.out.write(index, problem.z.present() ? y * silu(problem.z.read(index)) : y);
            });
        }
        if (block.active()) problem.last_state.write(block.cell(sequence.slot.index), state);
    }
};

} // namespace cw::ssm
