// The forward scan across lanes. See runs.hpp.
#pragma once

#include "ops/ssm/scan/runs.hpp"

namespace cw::ssm {

struct RunParams {
    ForwardProblem problem;
    Partition partition;
};

template <int WaveSize, class T>
struct RunKernel : KernelDefaults {
    using Arch = Wave<WaveSize>;
    using Params = RunParams;
    using Lane = RunLane<WaveSize, T>;
    static constexpr int threads = run_threads;
    static constexpr int resident_blocks = 2;

    struct SharedStorage {
        [[no_unique_address]] JobHome<Arch> job;
        float states[most_run_cells]; // between rounds
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const ForwardProblem& scan = params.problem;
        const RunJob job = RunJob::of(scan, params.partition, block);
        Lane lane(shared.job.keep(job), params.partition);
        const Sequence& sequence = lane.sequence;
        if (!sequence.slot.live) return;
        float* states = shared.states + lane.slab_channel * scan.states;
        const auto in_pool = [&](int state) CW_INLINE_LAMBDA {
            return Field::Index{.row = sequence.slot.index, .channel = lane.channel, .state = state};
        };
        for (int state = lane.position; state < scan.states; state += lane.lanes)
            states[state] = scan.initial_state.read_or_zero(in_pool(state), sequence.continues && lane.is_real());
        const float bias = scan.delta_bias.read_or_zero({.channel = lane.channel});
        const float skip = scan.d.read_or_zero({.channel = lane.channel});

        CW_NO_UNROLL
        for (int64_t round = lane.first_round(); round < sequence.tokens.end(); round += lane.round_tokens()) {
            lane.enter(round);
            const auto stored_u = lane.fetch(scan.u), delta = lane.fetch(scan.delta);
            const auto z = scan.z.present() ? lane.fetch(scan.z) : typename Lane::Stored{};
            auto next = lane.fetch_coefficients(scan, 0);
            lane.prefetch_run(scan.u, 1);
            lane.prefetch_run(scan.delta, 1);
            lane.prefetch_run(scan.z, 1);

            const Run steps = lane.steps_of(delta, scan, bias);
            Run drives = stored_u.floats(), y;
            CW_UNROLL
            for (int index = 0; index < run_tokens; ++index) {
                y[index] = skip * drives[index];
                drives[index] *= steps[index];
            }
            const bool saves = scan.checkpoints != nullptr && lane.position % 2 == 0 && lane.holds(0) && lane.is_real();
            float* checkpoint = static_cast<float*>(scan.checkpoints) +
                                (saves ? scan.checkpoint_offset(sequence.row, lane.token, lane.channel) : 0);
            wave_sync();
            CW_NO_UNROLL
            for (int state = 0; state < scan.states; ++state) {
                const auto coefficients = next;
                if (state + 1 < scan.states) next = lane.fetch_coefficients(scan, state + 1);
                const float start = advance(lane, coefficients, steps, drives, states[state], y);
                if (saves) checkpoint[state] = start;
            }
            lane.write(scan.y, y);
            if (scan.z.present()) {
                const Run gates = z.floats();
                CW_UNROLL
                for (int index = 0; index < run_tokens; ++index) y[index] *= silu(gates[index]);
            }
            lane.write(scan.out, y);
        }
        wave_sync();
        for (int state = lane.position; state < scan.states && lane.is_real(); state += lane.lanes)
            scan.last_state.write(in_pool(state), states[state]);
    }

  private:
    // Takes one state through a round, and returns what it was at the start of the lane's run.
    static CW_DEVICE float advance(const Lane& lane, const typename Lane::Coefficients& coefficients, const Run& steps,
                                   const Run& drives, float& carried, Run& y) {
        const float rate = coefficients.rate();
        const float before = lane.position == 0 ? carried : 0;
        Run decays, additions = coefficients.b.floats();
        float state = before;
        CW_UNROLL
        for (int index = 0; index < run_tokens; ++index) {
            decays[index] = fast_exp2(steps[index] * rate);
            additions[index] *= drives[index];
            state = decays[index] * state + additions[index];
        }
        const float start = lane.template entering<1>(state, duration_of(steps) * rate, before);
        const Run c = coefficients.c.floats();
        state = start;
        CW_UNROLL
        for (int index = 0; index < run_tokens; ++index) {
            state = decays[index] * state + additions[index];
            y[index] += c[index] * state;
        }
        if (lane.position == lane.lanes - 1) carried = state;
        return start;
    }
};

} // namespace cw::ssm
