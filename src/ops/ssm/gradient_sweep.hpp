// The arithmetic of the backward scan. A sweep recomputes eight tokens' states into registers, then runs the adjoint
// back through them:
//
//   adjoint[t] = g[t] c[t] + decay[t + 1] adjoint[t + 1],   with g the gradient of y
//
// A wave holds 16 channels, and a lane a quad of states for one or two of them. Sums over states and sums over channels
// both cross lanes, and that shape keeps the two together the fewest.
#pragma once

#include "ops/ssm/lanes.hpp"
#include "ops/ssm/partials.hpp"
#include "ops/ssm/summaries.hpp"

namespace cw::ssm {

// What a block works on. It lives in shared memory, as the sweep needs every register.
struct GradientSlab {
    Partition::Place place;
    Sequence sequence;
    TokenRange range;
    Signal u, delta, z, grad_out, b, c, grad_u, grad_delta, grad_z, out; // from a block's first channel
};

template <int WaveSize, class T>
struct GradientSweep {
    using Lanes = StateLanes<WaveSize, tile_quads>;
    static constexpr int channels = gradient_slab_channels;
    static constexpr int wave_channels = 16;
    static constexpr int waves = channels / wave_channels;
    static constexpr int threads = waves * WaveSize;
    // At wave 32 the decays are computed a second time, as a lane has twice the states.
    static constexpr bool keeps_decays = WaveSize == 64;
    static constexpr int lane_channels = wave_channels / Lanes::columns;
    static constexpr int sweep_tokens = checkpoint_interval / 2;
    // Of a sweep's tokens, each lane does the per-token work for this many, of one channel.
    static constexpr int own_tokens = lane_channels * sweep_tokens / tile_quads;

    using Tile = SignalTile<T, channels, threads>;
    using Coefficients = CoefficientTile<T, threads>;
    using Own = Vector<float, own_tokens>;
    using Cells = Vector<Quad, lane_channels>;

    struct Storage {
        GradientSlab slab;
        Tile u, delta, z, grad_out; // each is overwritten by an output: grad_u, grad_delta, grad_z, out
        Coefficients b, c;
        float biases[channels];
        float skips[channels];
        // Four tokens of a channel each: dt, dt u and g.
        Quad steps[checkpoint_interval / 4][channels];
        Quad drives[checkpoint_interval / 4][channels];
        Quad pulls[checkpoint_interval / 4][channels];
        alignas(chunk_bytes) float wave_sums[waves][checkpoint_interval][2 * tile_states]; // grad_b, then grad_c
    };

    struct Lane {
        int first_channel; // in the slab
        int quad;
        int own_channel;
        int own_token; // in a sweep
        float grad_bias;
        float grad_skip;
        Cells rates;
        Cells carried; // decay[t + 1] adjoint[t + 1]
        Cells grad_a;

        [[nodiscard]] CW_DEVICE int channel(int index) const { return first_channel + index * Lanes::columns; }
    };

    // Over a channel's states, for each of a lane's channels and a sweep's tokens.
    struct StateSums {
        Vector<float, lane_channels * sweep_tokens> y, adjoint_b, decay_slope;
    };

    static CW_DEVICE float* own_entry(const Lane& lane, Quad (&rows)[checkpoint_interval / 4][channels], int half) {
        const unsigned token = half + lane.own_token;
        return &rows[token / 4][lane.own_channel][token % 4];
    }

    static CW_DEVICE void prepare(const Lane& lane, Storage& shared, const Scan& scan, const Window& window, int first,
                                  int half) {
        const int token = first + half + lane.own_token;
        Own steps = shared.delta.template get<own_tokens>(lane.own_channel, token);
        Own drives = shared.u.template get<own_tokens>(lane.own_channel, token);
        Own pulls = shared.grad_out.template get<own_tokens>(lane.own_channel, token);
        make_steps(steps, scan, shared.biases[lane.own_channel]);
        CW_UNROLL
        for (int index = 0; index < own_tokens; ++index) {
            steps[index] = window.holds(token + index) ? steps[index] : 0;
            drives[index] *= steps[index];
        }
        if (scan.z.present()) {
            const Own z = shared.z.template get<own_tokens>(lane.own_channel, token);
            CW_UNROLL
            for (int index = 0; index < own_tokens; ++index) pulls[index] *= silu(z[index]);
        }
        store(own_entry(lane, shared.steps, half), steps);
        store(own_entry(lane, shared.drives, half), drives);
        store(own_entry(lane, shared.pulls, half), pulls);
    }

    // Read as a quad, which the compiler shares among four tokens.
    static CW_DEVICE float prepared(const Quad (&rows)[checkpoint_interval / 4][channels], int channel, int half,
                                    int token) {
        return load<Quad>(&rows[static_cast<unsigned>(half) / 4 + token / 4][channel])[token % 4];
    }

    // One token forward. Returns its decays.
    static CW_DEVICE Cells advance(Cells& states, const Lane& lane, const Storage& shared, int first, int half,
                                   int token) {
        const Quad b = shared.b.quad(first + half + token, lane.quad);
        Cells decays;
        CW_UNROLL
        for (int index = 0; index < lane_channels; ++index) {
            const float step = prepared(shared.steps, lane.channel(index), half, token);
            const float drive = prepared(shared.drives, lane.channel(index), half, token);
            CW_UNROLL
            for (int state = 0; state < 4; ++state) {
                decays[index][state] = fast_exp2(step * lane.rates[index][state]);
                states[index][state] = decays[index][state] * states[index][state] + drive * b[state];
            }
        }
        return decays;
    }

    static CW_DEVICE StateSums sweep(Lane& lane, Storage& shared, int first, int half, const Cells& entering) {
        Cells states[sweep_tokens + 1] = {entering};
        Cells decays[sweep_tokens];
        CW_UNROLL
        for (int token = 0; token < sweep_tokens; ++token) {
            states[token + 1] = states[token];
            decays[token] = advance(states[token + 1], lane, shared, first, half, token);
        }
        wave_sync(); // only so that b and the steps are read again, and not held in registers

        StateSums sums{};
        Vector<float, 4 * sweep_tokens>
            pair_sums; // over two lanes' channels: of grad_b or of grad_c, by state and token
        CW_UNROLL
        for (int token = sweep_tokens - 1; token >= 0; --token) {
            const Quad b = shared.b.quad(first + half + token, lane.quad);
            const Quad c = shared.c.quad(first + half + token, lane.quad);
            Vector<float, 8> grad_b_c{};
            CW_UNROLL
            for (int index = 0; index < lane_channels; ++index) {
                const float step = prepared(shared.steps, lane.channel(index), half, token);
                const float drive = prepared(shared.drives, lane.channel(index), half, token);
                const float pull = prepared(shared.pulls, lane.channel(index), half, token);
                const int sum = index * sweep_tokens + token;
                CW_UNROLL
                for (int state = 0; state < 4; ++state) {
                    const float after = states[token + 1][index][state];
                    const float adjoint = pull * c[state] + lane.carried[index][state];
                    const float decay =
                        keeps_decays ? decays[token][index][state] : fast_exp2(step * lane.rates[index][state]);
                    lane.carried[index][state] = decay * adjoint;
                    const float grad_exponent = lane.carried[index][state] * states[token][index][state];
                    lane.grad_a[index][state] += grad_exponent * step;
                    accumulate(sums.y[sum], c[state], after, state == 0);
                    accumulate(sums.adjoint_b[sum], adjoint, b[state], state == 0);
                    accumulate(sums.decay_slope[sum], grad_exponent, lane.rates[index][state], state == 0);
                    accumulate(grad_b_c[state], adjoint, drive, index == 0);
                    accumulate(grad_b_c[4 + state], pull, after, index == 0);
                }
                // Or AMD's compiler puts these sums off until after the sweep, and holds all their terms.
                sums.y[sum] = opaque(sums.y[sum]);
                sums.adjoint_b[sum] = opaque(sums.adjoint_b[sum]);
                sums.decay_slope[sum] = opaque(sums.decay_slope[sum]);
                CW_UNROLL
                for (float& value : lane.grad_a[index].values) value = opaque(value);
            }
            const Quad halves = split_sum<2>(grad_b_c);
            CW_UNROLL
            for (int state = 0; state < 4; ++state) pair_sums[state * sweep_tokens + token] = halves[state];
        }
        // All the tokens go through each further split together, so that no shuffle waits for the one before it.
        Vector<float, sweep_tokens> channel_sums = split_sum<8>(split_sum<4>(pair_sums));
        if constexpr (Lanes::columns == 16) {
            CW_UNROLL
            for (float& sum : channel_sums.values) sum += shuffle_xor<16>(sum);
        }

        // The three splits gave the bits of the column, from the lowest up, the matrix and the state's two bits.
        const int column = Lanes::column();
        const int entry = (column & 1) * tile_states + 4 * lane.quad + (column & 2) + (column >> 2 & 1);
        CW_UNROLL
        for (int token = 0; token < sweep_tokens; ++token) {
            if (column < 8) shared.wave_sums[wave_index<WaveSize>()][half + token][entry] = channel_sums[token];
        }
        return sums;
    }

    static CW_DEVICE void accumulate(float& sum, float first, float second, bool starts) {
        sum = starts ? first * second : first * second + sum;
    }

    static CW_DEVICE void emit(Lane& lane, Storage& shared, const Scan& scan, const Window& window, int first, int half,
                               const StateSums& sums) {
        const int token = first + half + lane.own_token;
        Own y = Lanes::split_sums(sums.y);
        const Own adjoint_b = Lanes::split_sums(sums.adjoint_b);
        const Own decay_slope = Lanes::split_sums(sums.decay_slope);
        const auto steps = load<Own>(own_entry(lane, shared.steps, half));
        const auto pulls = load<Own>(own_entry(lane, shared.pulls, half));
        const Own u = shared.u.template get<own_tokens>(lane.own_channel, token);
        const Own delta = shared.delta.template get<own_tokens>(lane.own_channel, token);

        Own grad_u;
        Own grad_delta;
        CW_UNROLL
        for (int index = 0; index < own_tokens; ++index) {
            y[index] += shared.skips[lane.own_channel] * u[index];
            grad_u[index] = shared.skips[lane.own_channel] * pulls[index] + steps[index] * adjoint_b[index];
            const float slope = scan.softplus ? sigmoid(delta[index] + shared.biases[lane.own_channel]) : 1;
            grad_delta[index] = (u[index] * adjoint_b[index] + log_of_2 * decay_slope[index]) * slope;
            lane.grad_skip += pulls[index] * u[index];
            lane.grad_bias += window.holds(token + index) ? grad_delta[index] : 0;
        }
        if (scan.z.present()) {
            Own z = shared.z.template get<own_tokens>(lane.own_channel, token);
            const Own grad_out = shared.grad_out.template get<own_tokens>(lane.own_channel, token);
            CW_UNROLL
            for (int index = 0; index < own_tokens; ++index) {
                const Gate gate = gate_of(z[index]);
                z[index] = grad_out[index] * y[index] * gate.slope;
                y[index] *= gate.value;
            }
            shared.z.set(lane.own_channel, token, z);
        }
        shared.u.set(lane.own_channel, token, grad_u);
        shared.delta.set(lane.own_channel, token, grad_delta);
        shared.grad_out.set(lane.own_channel, token, y);
    }
};

} // namespace cw::ssm
