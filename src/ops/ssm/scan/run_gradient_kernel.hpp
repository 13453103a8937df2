// The backward scan across lanes. See runs.hpp, and gradient_sweep.hpp for the adjoint. The states need no scan, since
// every other lane's run starts at a checkpoint.
#pragma once

#include "ops/ssm/lanes.hpp"
#include "ops/ssm/scan/partials.hpp"
#include "ops/ssm/scan/runs.hpp"

namespace cw::ssm {

struct RunGradientParams {
    BackwardProblem problem;
    Partition partition;
    Partials partials;
};

template <int WaveSize, class T>
struct RunGradientKernel : KernelDefaults {
    using Arch = Wave<WaveSize>;
    using Params = RunGradientParams;
    using Lane = RunLane<WaveSize, T>;
    static constexpr int threads = run_threads;
    static constexpr int resident_blocks = 2;
    // In 128 registers a few values spill, once a round and not for each state. Half the occupancy would cost more.
    static constexpr unsigned promises = WaveSize == 64 ? promise::no_spills : 0;

    struct SharedStorage {
        [[no_unique_address]] JobHome<Arch> job;
        float carried[most_run_cells]; // between rounds: decay[t + 1] adjoint[t + 1]
        float grad_a[most_run_cells];
        Quad terms[4][threads]; // each lane's of grad_b, then of grad_c, for the sum over channels
    };

    // What a round's tokens give to every state, and gather from them all.
    struct Tokens {
        Run steps, drives, pulls;
        Run y, adjoint_b, decay_slope;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const BackwardProblem& scan = params.problem;
        const RunJob job = RunJob::of(scan, params.partition, block);
        Lane lane(shared.job.keep(job), params.partition);
        const Sequence& sequence = lane.sequence;
        const int cell = lane.slab_channel * scan.states;
        const auto of_sequence = [&](int state) CW_INLINE_LAMBDA {
            return Field::Index{.row = lane.place.sequence, .channel = lane.channel, .state = state};
        };
        for (int state = lane.position; state < scan.states; state += lane.lanes) {
            shared.carried[cell + state] = scan.grad_last_state.read_or_zero(of_sequence(state), sequence.slot.live);
            shared.grad_a[cell + state] = 0;
        }
        wave_sync();

        float scalar = 0; // of even lanes the gradient of d, and of odd ones that of delta_bias
        if (sequence.slot.live && sequence.tokens.length > 0) {
            lane.enter(lane.first_round() +
                       ((sequence.tokens.end() - 1 - lane.first_round()) & -int64_t{lane.round_tokens()}));
            CW_NO_UNROLL
            for (; lane.round() >= lane.first_round(); lane.enter(lane.round() - lane.round_tokens()))
                scalar += reverse_round(params, shared, lane);
        }

        scalar = lane.channel_sum(scalar, 2);
        wave_sync();
        lane.forget_addresses();
        if (!lane.is_real()) return;
        float* sums = params.partials.of_channel(scan, params.partition, lane.place, lane.channel);
        if (lane.position < 2) sums[scan.states + lane.position] = scalar;
        for (int state = lane.position; state < scan.states; state += lane.lanes) {
            sums[state] = shared.grad_a[cell + state];
            scan.grad_initial_state.write(of_sequence(state), sequence.continues ? shared.carried[cell + state] : 0);
        }
    }

  private:
    // Returns a pair of lanes' terms of the two scalar gradients, one in each.
    static CW_DEVICE float reverse_round(const Params& params, SharedStorage& shared, Lane& lane) {
        const BackwardProblem& scan = params.problem;
        const auto stored_u = lane.fetch(scan.u), delta = lane.fetch(scan.delta), grad_out = lane.fetch(scan.grad_out);
        const auto z = scan.z.present() ? lane.fetch(scan.z) : typename Lane::Stored{};
        auto coefficients = lane.fetch_coefficients(scan, 0);
        float checkpoint = checkpoint_of(scan, lane, 0);
        const float bias = scan.delta_bias.read_or_zero({.channel = lane.channel});
        lane.prefetch_run(scan.u, -1);
        lane.prefetch_run(scan.delta, -1);
        lane.prefetch_run(scan.grad_out, -1);
        lane.prefetch_run(scan.z, -1);

        Tokens tokens{lane.steps_of(delta, scan, bias), stored_u.floats(), grad_out.floats()};
        CW_UNROLL
        for (int index = 0; index < run_tokens; ++index) tokens.drives[index] *= tokens.steps[index];
        if (scan.z.present()) {
            const Run gates = z.floats();
            CW_UNROLL
            for (int index = 0; index < run_tokens; ++index) tokens.pulls[index] *= silu(gates[index]);
        }

        CW_NO_UNROLL
        for (int state = 0; state < scan.states; ++state) {
            reverse_state(shared, lane, lane.slab_channel * scan.states + state, coefficients, checkpoint, tokens);
            if (state + 1 < scan.states) {
                lane.forget_addresses();
                coefficients = lane.fetch_coefficients(scan, state + 1);
                checkpoint = checkpoint_of(scan, lane, state + 1);
            }
            shared_sync();
            sum_over_channels(params, shared, lane, state);
            shared_sync();
        }
        return emit(scan, lane, tokens);
    }

    // The inputs come from the cache a second time, as the loop over the states has no registers for them.
    static CW_DEVICE float emit(const BackwardProblem& scan, Lane& lane, Tokens& tokens) {
        Vector<float, 2> scalars{};
        lane.forget_addresses();
        const float bias = scan.delta_bias.read_or_zero({.channel = lane.channel});
        const float skip = scan.d.read_or_zero({.channel = lane.channel});
        const Run u = lane.fetch(scan.u).floats(), delta = lane.fetch(scan.delta).floats();
        Run grad_u, grad_delta;
        CW_UNROLL
        for (int index = 0; index < run_tokens; ++index) {
            const float slope = scan.softplus ? sigmoid(delta[index] + bias) : 1;
            tokens.y[index] += skip * u[index];
            grad_u[index] = skip * tokens.pulls[index] + tokens.steps[index] * tokens.adjoint_b[index];
            grad_delta[index] = (u[index] * tokens.adjoint_b[index] + log_of_2 * tokens.decay_slope[index]) * slope;
            scalars[0] += tokens.pulls[index] * u[index];
            scalars[1] += lane.holds(index) ? grad_delta[index] : 0;
        }
        lane.write(scan.grad_u, grad_u);
        lane.write(scan.grad_delta, grad_delta);
        if (scan.z.present()) {
            const Run z = lane.fetch(scan.z).floats();
            Run grad_z = lane.fetch(scan.grad_out).floats();
            CW_UNROLL
            for (int index = 0; index < run_tokens; ++index) {
                const Gate gate = gate_of(z[index]);
                grad_z[index] = grad_z[index] * tokens.y[index] * gate.slope;
                tokens.y[index] *= gate.value;
            }
            lane.write(scan.grad_z, grad_z);
        }
        lane.write(scan.out, tokens.y);
        return split_sum<1>(scalars)[0];
    }

    // The state at the last checkpoint before the run. If the sequence starts later, that is its initial state.
    static CW_DEVICE float checkpoint_of(const BackwardProblem& scan, const Lane& lane, int state) {
        const Sequence& sequence = lane.sequence;
        const int64_t token = lane.token & -int64_t{checkpoint_interval};
        if (token < sequence.tokens.first) {
            return scan.initial_state.read_or_zero(
                {.row = sequence.slot.index, .channel = lane.channel, .state = state}, sequence.continues);
        }
        if (token >= sequence.tokens.end()) return 0;
        return load_constant<float>(static_cast<const float*>(scan.checkpoints) +
                                    scan.checkpoint_offset(sequence.row, token, lane.channel) + state);
    }

    static CW_DEVICE void reverse_state(SharedStorage& shared, const Lane& lane, int cell,
                                        const typename Lane::Coefficients& coefficients, float checkpoint,
                                        Tokens& tokens) {
        const float rate = coefficients.rate();
        const Run b = coefficients.b.floats(), c = coefficients.c.floats();
        Run decays;
        float states[run_tokens + 1];
        float halfway = checkpoint;
        CW_UNROLL
        for (int index = 0; index < run_tokens; ++index) {
            decays[index] = fast_exp2(tokens.steps[index] * rate);
            halfway = decays[index] * halfway + tokens.drives[index] * b[index];
        }
        halfway = shuffle_xor<1>(halfway);
        states[0] = lane.position % 2 == 0 ? checkpoint : halfway;
        CW_UNROLL
        for (int index = 0; index < run_tokens; ++index)
            states[index + 1] = decays[index] * states[index] + tokens.drives[index] * b[index];

        const float after = lane.position == lane.lanes - 1 ? shared.carried[cell] : 0;
        float carried = after;
        CW_UNROLL
        for (int index = run_tokens - 1; index >= 0; --index)
            carried = decays[index] * (tokens.pulls[index] * c[index] + carried);
        carried = lane.template entering<-1>(carried, duration_of(tokens.steps) * rate, after);

        Vector<Quad, 4> terms;
        float grad_a = 0;
        CW_UNROLL
        for (int index = run_tokens - 1; index >= 0; --index) {
            const float adjoint = tokens.pulls[index] * c[index] + carried;
            carried = decays[index] * adjoint;
            const float grad_exponent = carried * states[index];
            terms[index / 4][index % 4] = adjoint * tokens.drives[index];
            terms[2 + index / 4][index % 4] = tokens.pulls[index] * states[index + 1];
            tokens.y[index] += c[index] * states[index + 1];
            tokens.adjoint_b[index] += adjoint * b[index];
            tokens.decay_slope[index] += grad_exponent * rate;
            // Outside the sequence, a step of 0 would not hide a state that is NaN or infinite.
            if (lane.holds(index)) grad_a += grad_exponent * tokens.steps[index];
        }
        CW_UNROLL
        for (int quad = 0; quad < 4; ++quad) store(&shared.terms[quad][thread_index()], terms[quad]);
        grad_a = lane.channel_sum(grad_a);
        if (lane.position != 0) return;
        shared.carried[cell] = carried;
        shared.grad_a[cell] += grad_a;
    }

    // A round has 16 sums for each of a channel's lanes.
    static CW_DEVICE void sum_over_channels(const Params& params, const SharedStorage& shared, const Lane& lane,
                                            int state) {
        const BackwardProblem& scan = params.problem;
        const TokenSpan<int64_t>& span = lane.sequence.tokens;
        const int thread = opaque(thread_index()); // or the addresses would take registers from the states
        const int element = thread & 3, position = thread >> 2 & (lane.lanes - 1);
        CW_NO_UNROLL
        for (int quad = lane.slab_channel / 4; quad < 4; quad += params.partition.slab_channels / 4) {
            const int64_t token = lane.round() + position * run_tokens + quad % 2 * 4 + element;
            if (token < span.first || token >= span.end()) continue;
            const float* terms = &shared.terms[quad][position][element];
            float sum = 0;
            for (int channel = 0; channel < lane.place.channels; ++channel) sum += terms[4 * channel * lane.lanes];
            params.partials.of_token(scan, params.partition, lane.sequence.row, lane.place.slab,
                                     token)[quad / 2 * scan.states + state] = sum;
        }
    }
};

} // namespace cw::ssm
