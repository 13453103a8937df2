// States from within the sequences. Any instance leaves its checkpoints, and a second launch goes on from the nearest
// one to each saved token. That launch writes the last state too: the thread that owns a state reads it first, so any
// of them may replace the initial one.
#include "dispatch/workspace.hpp"
#include "ops/ssm/functions.hpp"
#include "ops/ssm/scan/problem.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::ssm {

template <class Number>
struct SavingKernel : KernelDefaults {
    using Arch = AnyChip;
    using Params = ForwardProblem;
    static constexpr int threads = 128;

    static CW_HOST_DEVICE int64_t sequence_blocks(const Scan& scan) {
        return larger<int64_t>(divide_up(scan.channels * scan.states, threads), 1);
    }

    static CW_DEVICE void run(const ForwardProblem& problem, SharedStorage& /*shared*/, int64_t block) {
        const int64_t blocks = problem.sequences.count() * sequence_blocks(problem);
        problem.saves.count_bad(problem.sequences, problem.bad_count, block * threads + thread_index(),
                                blocks * threads);
        const int64_t index = block / sequence_blocks(problem);
        const int64_t cell = (block - index * sequence_blocks(problem)) * threads + thread_index();
        const Sequence sequence = problem.sequences[index];
        if (!sequence.slot.live || cell >= problem.channels * problem.states) return;
        const int64_t channel = cell / problem.states;
        Field::Index at{sequence.row, channel / (problem.channels / problem.groups), channel,
                        cell - channel * problem.states, sequence.tokens.first};
        const auto in_slot = [&](int64_t slot) CW_INLINE_LAMBDA { return Field::Index{slot, 0, at.channel, at.state}; };

        auto state = problem.initial_state.read_or_zero<Number>(in_slot(sequence.slot.index), sequence.continues);
        CW_NO_UNROLL
        for (Save save = problem.saves.after(index, 0);; save = problem.saves.after(index, save.token, save.column)) {
            const bool is_last = save.token > sequence.tokens.length;
            if (is_last && !problem.last_state.present()) return;
            advance(problem, at, sequence.tokens.first + smaller(save.token, sequence.tokens.length), state);
            if (is_last) return problem.last_state.write(in_slot(sequence.slot.index), state);
            problem.saved_states.write(in_slot(save.slot), state);
        }
    }

  private:
    static CW_DEVICE void advance(const ForwardProblem& problem, Field::Index& at, int64_t end, Number& state) {
        const int64_t nearest = (end - 1) & -int64_t{checkpoint_interval};
        if (problem.checkpoints != nullptr && nearest > at.token) {
            at.token = nearest;
            state = static_cast<const Number*>(
                problem.checkpoints)[problem.checkpoint_offset(at.row, nearest, at.channel) + at.state];
        }
        CW_NO_UNROLL
        for (; at.token < end; ++at.token) {
            const float raw = problem.delta.read(at) + problem.delta_bias.read_or_zero(at);
            const float step = problem.softplus ? softplus(raw) : raw;
            auto b = problem.b.read<Number>(at);
            if (problem.normalizes) {
                b = rms_scale_of(problem.states, problem.epsilon,
                                 [&](int other) CW_INLINE_LAMBDA {
                                     return problem.b.read({at.row, at.group, at.channel, other, at.token});
                                 }) *
                    b;
            }
            state = exponential(step * problem.a.read<Number>(at)) * state + step * problem.u.read(at) * b;
        }
    }
};

namespace {

// Drafts are few, and their states follow one another.
size_t checkpoint_bytes(const ForwardProblem& problem) {
    const bool only_drafts = !problem.saves.tokens.present() && !problem.last_state.present();
    if (problem.checkpoints != nullptr || only_drafts || problem.length() <= checkpoint_interval) return 0;
    return sizeof(float) * problem.parts * problem.checkpoint_offset(problem.batch, 0, 0);
}

ForwardProblem without_states(ForwardProblem problem) {
    problem.last_state = {};
    return problem;
}

} // namespace

Instance<ForwardProblem> with_saves(const Instance<ForwardProblem>& plain) {
    const auto assess = [plain](const Device& device, const ForwardProblem& problem) {
        if (problem.saves.columns == 0) return plain.assess(device, problem);
        Offer offer = plain.assess(device, without_states(problem));
        offer.workspace_bytes += round_up(checkpoint_bytes(problem), CW_WORKSPACE_ALIGNMENT);
        return offer;
    };
    const auto enqueue = [plain](const Queue& queue, const ForwardProblem& given, void* workspace) {
        if (given.saves.columns == 0) return plain.launch(queue, given, workspace);
        ForwardProblem problem = given;
        const size_t bytes = checkpoint_bytes(given);
        if (bytes != 0) problem.checkpoints = workspace;
        plain.launch(queue, without_states(problem),
                     workspace_part(workspace, round_up(bytes, CW_WORKSPACE_ALIGNMENT)));
        const Grid grid{problem.sequences.count() * SavingKernel<float>::sequence_blocks(problem)};
        problem.parts == 2 ? launch<SavingKernel<Complex<float>>>(queue, grid, problem)
                           : launch<SavingKernel<float>>(queue, grid, problem);
    };
    return {plain.name, plain.targets, plain.shared_bytes, assess, enqueue};
}

} // namespace cw::ssm
