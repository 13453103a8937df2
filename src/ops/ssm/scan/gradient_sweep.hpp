// The arithmetic of the backward scan. A sweep recomputes eight tokens' states into registers, then runs the adjoint
// back through them:
//
//   adjoint[t] = g[t] c[t] + decay[t + 1] adjoint[t + 1],   with g the gradient of y
//
// A wave holds 16 channels, and a lane a quad of states for one or two of them. Sums over states and sums over channels
// both cross lanes, and that shape keeps the two together the fewest.
#pragma once

#include "ops/ssm/lanes.hpp"
#include "ops/ssm/scan/partials.hpp"
#include "ops/ssm/scan/summaries.hpp"

namespace cw::ssm {

// What a block works on. It lives in shared memory, as the sweep needs every register.
struct GradientSlab {
    Partition::Place place;
    Sequence sequence;
    TokenRange range;
    Signal u, delta, z, grad_out, b, c, grad_u, grad_delta, grad_z, out; // from a block's first channel
    float* bank_sums;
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

    // With compact tiles and no padding, two blocks share CDNA's 64 KiB.
    using Window = TileWindow<WaveSize == 64 ? compact_tile_tokens<T> : tile_tokens>;
    using Tile = SignalTile<T, channels, Window::tokens, threads, WaveSize == 64>;
    using Coefficients = CoefficientTile<T, Window::tokens, threads>;
    using Own = Vector<float, own_tokens>;
    using Cells = Vector<Quad, lane_channels>;

    static constexpr int step_plane = 0;
    static constexpr int drive_plane = 1;

    struct Storage {
        GradientSlab slab;
        Tile u, delta, z, grad_out; // each is overwritten by an output: grad_u, grad_delta, grad_z, out
        Coefficients b, c;
        float biases[channels];
        float skips[channels];
        // Four tokens of a channel each: dt, dt u and, for one sweep, g. See `wave_sums` for the first two's later use.
        Quad planes[2][checkpoint_interval / 4][channels];
        Quad pulls[sweep_tokens / 4][channels];

        // A wave's share of a quad of grad_b or grad_c takes the place of the steps and drives that it has used up.
        CW_DEVICE Quad& wave_sums(int wave, unsigned token, int matrix, int quad) {
            return planes[matrix][token / 4][wave * wave_channels + (token % 4 ^ matrix) * tile_quads + quad];
        }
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

    struct Sums {
        // Over a lane's states, for each of its channels and a sweep's tokens.
        Vector<float, lane_channels * sweep_tokens> y, adjoint_b, decay_slope;
        // Over the wave's channels: one state's grad_b or grad_c.
        Vector<float, sweep_tokens> coefficient;
    };

    static CW_DEVICE float* own_entry(const Lane& lane, Quad (*rows)[channels], int half) {
        const unsigned token = half + lane.own_token;
        return &rows[token / 4][lane.own_channel][token % 4];
    }

    static CW_DEVICE void prepare_steps(const Lane& lane, Storage& shared, const Scan& scan, const Window& window,
                                        int first, int half) {
        const int token = first + half + lane.own_token;
        Own steps = shared.delta.template get<own_tokens>(lane.own_channel, token);
        Own drives = shared.u.template get<own_tokens>(lane.own_channel, token);
        make_steps(steps, scan, shared.biases[lane.own_channel]);
        CW_UNROLL
        for (int index = 0; index < own_tokens; ++index) {
            steps[index] = window.holds(token + index) ? steps[index] : 0;
            drives[index] *= steps[index];
        }
        store(own_entry(lane, shared.planes[step_plane], half), steps);
        store(own_entry(lane, shared.planes[drive_plane], half), drives);
    }

    static CW_DEVICE void prepare_pulls(const Lane& lane, Storage& shared, const Scan& scan, int first_token) {
        const int token = first_token + lane.own_token;
        Own pulls = shared.grad_out.template get<own_tokens>(lane.own_channel, token);
        if (scan.z.present()) {
            const Own z = shared.z.template get<own_tokens>(lane.own_channel, token);
            CW_UNROLL
            for (int index = 0; index < own_tokens; ++index) pulls[index] *= silu(z[index]);
        }
        store(own_entry(lane, shared.pulls, 0), pulls);
    }

    // Read as a quad, which the compiler shares among four tokens.
    static CW_DEVICE Quad prepared(const Quad (*rows)[channels], int channel, int half, int token) {
        return all_four(load<Quad>(&rows[static_cast<unsigned>(half) / 4 + token / 4][channel])[token % 4]);
    }

    // One token forward. Returns its decays.
    static CW_DEVICE Cells advance(Cells& states, const Lane& lane, const Storage& shared, int first, int half,
                                   int token) {
        const Quad b = shared.b.quad(first + half + token, lane.quad);
        Cells decays;
        CW_UNROLL
        for (int index = 0; index < lane_channels; ++index) {
            const Quad step = prepared(shared.planes[step_plane], lane.channel(index), half, token);
            const Quad drive = prepared(shared.planes[drive_plane], lane.channel(index), half, token);
            decays[index] = fast_exp2(step * lane.rates[index]);
            states[index] = multiply_add(decays[index], states[index], drive * b);
        }
        return decays;
    }

    struct Token {
        Quad b, c;
        Cells steps, drives, pulls;
    };

    static CW_DEVICE Token read_token(const Lane& lane, const Storage& shared, int first, int half, int token) {
        Token read{shared.b.quad(first + half + token, lane.quad), shared.c.quad(first + half + token, lane.quad)};
        CW_UNROLL
        for (int index = 0; index < lane_channels; ++index) {
            read.steps[index] = prepared(shared.planes[step_plane], lane.channel(index), half, token);
            read.drives[index] = prepared(shared.planes[drive_plane], lane.channel(index), half, token);
            read.pulls[index] = prepared(shared.pulls, lane.channel(index), 0, token);
        }
        return read;
    }

    // Its tokens from `real_tokens` on are past the sequence's end.
    static CW_DEVICE Sums sweep(Lane& lane, const Storage& shared, int first, int half, int real_tokens,
                                const Cells& entering) {
        Cells states[sweep_tokens + 1] = {entering};
        Cells decays[sweep_tokens];
        CW_UNROLL
        for (int token = 0; token < sweep_tokens; ++token) {
            states[token + 1] = states[token];
            decays[token] = advance(states[token + 1], lane, shared, first, half, token);
        }
        wave_sync(); // for the pulls; and b and the steps are now read again, and not held in registers

        Sums sums{};
        // Over two lanes' channels: of grad_b or of grad_c, by state and token.
        Vector<float, 4 * sweep_tokens> pair_sums;
        Token earlier = read_token(lane, shared, first, half, sweep_tokens - 1);
        CW_UNROLL
        for (int token = sweep_tokens - 1; token >= 0; --token) {
            // Read a token ahead, since AMD's compiler moves no read across the opaque values below.
            const auto [b, c, steps, drives, pulls] = earlier;
            if (token > 0) earlier = read_token(lane, shared, first, half, token - 1);
            Quad grad_b{};
            Quad grad_c{};
            CW_UNROLL
            for (int index = 0; index < lane_channels; ++index) {
                const Quad& step = steps[index];
                const Quad& drive = drives[index];
                const Quad& pull = pulls[index];
                const Quad& after = states[token + 1][index];
                const Quad adjoint = multiply_add(pull, c, lane.carried[index]);
                const Quad decay = keeps_decays ? decays[token][index] : fast_exp2(step * lane.rates[index]);
                lane.carried[index] = decay * adjoint;
                const Quad grad_exponent = lane.carried[index] * states[token][index];
                grad_b = index == 0 ? adjoint * drive : multiply_add(adjoint, drive, grad_b);
                grad_c = index == 0 ? pull * after : multiply_add(pull, after, grad_c);

                // Opaque, or AMD's compiler puts these sums off until after the sweep, and holds all their terms.
                const int sum = index * sweep_tokens + token;
                sums.y[sum] = opaque(dot(c, after));
                sums.adjoint_b[sum] = opaque(dot(adjoint, b));
                sums.decay_slope[sum] = opaque(dot(grad_exponent, lane.rates[index]));
                // Past the end, a step of 0 would not hide a last state that is NaN or infinite.
                if (token == 0 || token < real_tokens)
                    lane.grad_a[index] = multiply_add(grad_exponent, step, lane.grad_a[index]);
                CW_UNROLL
                for (float& value : lane.grad_a[index].values) value = opaque(value);
            }
            const Quad halves = split_sum<2>(bit_cast<Vector<float, 8>>(Vector<Quad, 2>{grad_b, grad_c}));
            CW_UNROLL
            for (int state = 0; state < 4; ++state) pair_sums[state * sweep_tokens + token] = halves[state];
        }
        // All the tokens go through each further split together, so that no shuffle waits for the one before it.
        sums.coefficient = split_sum<8>(split_sum<4>(pair_sums));
        if constexpr (Lanes::columns == 16) {
            CW_UNROLL
            for (float& sum : sums.coefficient.values) sum += shuffle_xor<16>(sum);
        }
        return sums;
    }

    // The three splits gave the bits of the column, from the lowest up, the matrix and the state's two bits.
    static CW_DEVICE void leave_wave_sums(const Lane& lane, Storage& shared, int half, const Sums& sums) {
        const int column = opaque(Lanes::column()); // or the addresses would take registers from the sweep
        const int state = (column & 2) + (column >> 2 & 1);
        wave_sync();
        CW_UNROLL
        for (int token = 0; token < sweep_tokens; ++token) {
            if (column >= 8) continue;
            shared.wave_sums(wave_index<WaveSize>(), (half & -sweep_tokens) + token, column & 1, lane.quad)[state] =
                sums.coefficient[token];
        }
    }

    // Null past the slab's channels.
    static CW_DEVICE float* bank_sums(const Lane& lane, const Storage& shared, const Scan& scan, const Window& window,
                                      int first_token) {
        const int channel = opaque(lane.own_channel); // or the address would take registers from the sweep
        if (channel >= window.channels) return nullptr;
        return scan.sums.at(in_global_memory(shared.slab.bank_sums), channel,
                            window.token + first_token + lane.own_token);
    }

    static CW_DEVICE void prefetch_bank_sums(const Lane& lane, const Storage& shared, const Scan& scan,
                                             const Window& window, int first_token) {
        if (!scan.sums.reads) return;
        const float* place = bank_sums(lane, shared, scan, window, first_token);
        CW_NO_UNROLL
        for (int plane = 0; place != nullptr && plane < scan.sums.planes; ++plane)
            prefetch(place + plane * scan.sums.plane_floats);
    }

    // Adds the earlier banks' sums, and leaves the totals for the next bank.
    static CW_DEVICE void pass_bank_sums(float* place, const BankSums& banks, const Window& window, int token,
                                         Own (&sums)[3]) {
        if (place == nullptr) return;
        Own earlier[3] = {};
        CW_UNROLL
        for (int plane = 0; plane < 3; ++plane) {
            if (banks.reads && plane < banks.planes)
                earlier[plane] = load_streaming<Own>(place + plane * banks.plane_floats);
        }
        CW_UNROLL
        for (int plane = 0; plane < 3; ++plane) {
            CW_UNROLL
            for (int index = 0; index < own_tokens; ++index) sums[plane][index] += earlier[plane][index];
            if (banks.writes && plane < banks.planes)
                BankSums::leave(place + plane * banks.plane_floats, sums[plane], window, token);
        }
    }

    static CW_DEVICE void emit(Lane& lane, Storage& shared, const Scan& scan, const Window& window, int first, int half,
                               const Sums& sums) {
        const int token = first + half + lane.own_token;
        Own totals[] = {Lanes::split_sums(sums.adjoint_b), Lanes::split_sums(sums.decay_slope),
                        Lanes::split_sums(sums.y)};
        if (scan.sums.planes != 0)
            pass_bank_sums(bank_sums(lane, shared, scan, window, first + half), scan.sums, window, token, totals);
        if (scan.sums.writes) return;
        auto& [adjoint_b, decay_slope, y] = totals;
        const auto steps = load<Own>(own_entry(lane, shared.planes[step_plane], half));
        const auto pulls = load<Own>(own_entry(lane, shared.pulls, 0));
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
