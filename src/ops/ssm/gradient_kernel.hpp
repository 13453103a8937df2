// The backward scan. A block takes a slab of channels from its last token to its first. For each eight tokens it
// recomputes the states from a checkpoint into registers, then runs the adjoint back through them:
//
//   adjoint[t] = g[t] c[t] + decay[t + 1] adjoint[t + 1],   with g the gradient of y
//
// A wave holds 16 channels, and a lane a quad of states for one or two of them. Sums over states and sums over channels
// both cross lanes, and that shape keeps the two together the fewest.
#pragma once

#include "ops/ssm/lanes.hpp"
#include "ops/ssm/partials.hpp"
#include "ops/ssm/summaries.hpp"
#include "platform/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::ssm {

struct GradientParams {
    Scan scan;
    Partition partition;
    Signal u, delta, z, grad_out, grad_u, grad_delta, grad_z, out;
    Access access; // that they share
    Field grad_last_state, grad_initial_state;
    const float* checkpoints;
    Summaries summaries;
    Partials partials;
};

template <int WaveSize, class T>
struct GradientKernel : KernelDefaults {
    using Arch = Wave<WaveSize>;
    using Lanes = StateLanes<WaveSize, tile_quads>;
    using Params = GradientParams;
    static constexpr int channels = gradient_slab_channels;
    static constexpr int wave_channels = 16;
    static constexpr int waves = channels / wave_channels;
    static constexpr int threads = waves * WaveSize;
    static constexpr int resident_blocks = WaveSize == 64 ? 1 : sizeof(T) == 2 ? 3 : 2;
    // At wave 32 the decays are computed a second time, as their registers buy a third block on each unit.
    static constexpr bool keeps_decays = WaveSize == 64;
    // In registers, where a unit has no other block to hide the loads.
    static constexpr bool holds_next_tile = resident_blocks == 1;
    static constexpr int lane_channels = wave_channels / Lanes::columns;
    static constexpr int sweep_tokens = checkpoint_interval / 2;
    // Of a sweep's tokens, each lane does the per-token work for this many, of one channel.
    static constexpr int own_tokens = lane_channels * sweep_tokens / tile_quads;

    using Tile = SignalTile<T, channels, threads>;
    using Coefficients = CoefficientTile<T, threads>;
    using Own = Vector<float, own_tokens>;
    using Cells = Vector<Quad, lane_channels>;

    // What the block works on. It lives in shared memory, as the sweep needs every register.
    struct Slab {
        Partition::Place place;
        Sequence sequence;
        TokenRange range;
        Signal u, delta, z, grad_out, b, c, grad_u, grad_delta, grad_z, out; // from the block's first channel
    };

    struct SharedStorage {
        Slab slab;
        Tile u, delta, z, grad_out; // each is overwritten by an output: grad_u, grad_delta, grad_z, out
        Coefficients b, c;
        // Four tokens of a channel each: dt, dt u and g.
        Quad steps[checkpoint_interval / 4][channels];
        Quad drives[checkpoint_interval / 4][channels];
        Quad pulls[checkpoint_interval / 4][channels];
        alignas(chunk_bytes) float wave_sums[waves][checkpoint_interval][2 * tile_states]; // grad_b, then grad_c
    };

    struct Inflight {
        typename Tile::Held u, delta, z, grad_out;
        typename Coefficients::Held b, c;
    };

    struct Lane {
        int first_channel; // in the slab
        int quad;
        int own_channel;
        int own_token; // in a sweep
        float bias;
        float skip;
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

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        if (thread_index() == 0) shared.slab = slab_of(params, block);
        shared_sync();
        const Slab& slab = shared.slab;
        const TokenRange& range = slab.range;
        const auto window_at = [&](int64_t token)
                                   CW_INLINE_LAMBDA { return Window::at(token, slab.place.channels, range); };

        Lane lane = start(params, slab.place, slab.sequence);
        if (slab.sequence.slot.live && range.first < range.end) {
            int64_t token = (range.end - 1) & -int64_t{tile_tokens};
            Cells entering = state_before(lane, params, slab, (range.end - 1) & -int64_t{checkpoint_interval});
            Inflight ahead{};
            if (holds_next_tile) ahead = fetch<Access::absent>(slab, params.scan, window_at(token));
            for (; token + tile_tokens > range.first; token -= tile_tokens) {
                const Window window = window_at(token);
                const Window next = window_at(token - tile_tokens);
                with_access(Tile::way_of(params.access, window), [&](auto way) CW_INLINE_LAMBDA {
                    if (!holds_next_tile) ahead = fetch<way>(slab, params.scan, window);
                    deposit<way>(shared, ahead, params.scan, window);
                });
                if (!holds_next_tile) {
                    prefetch_tiles(slab, params.scan, next);
                } else if (token > range.first) {
                    with_access(Tile::way_of(params.access, next),
                                [&](auto way) CW_INLINE_LAMBDA { ahead = fetch<way>(slab, params.scan, next); });
                }
                CW_NO_UNROLL
                for (int first = (window.end - 1) & -checkpoint_interval; first + checkpoint_interval > window.first;
                     first -= checkpoint_interval) {
                    shared_sync();
                    reverse_interval(lane, shared, params, window, first, entering);
                    shared_sync();
                    write_partials(shared, params, slab.sequence.row, slab.place.slab, window, first);
                }
                with_access(Tile::way_of(params.access, window),
                            [&](auto way) CW_INLINE_LAMBDA { write<way>(shared, window); });
                if (slab.out.present()) shared.grad_out.template write<Access::absent>(slab.out, window);
                shared_sync();
            }
        }
        finish(lane, params, slab.place, slab.sequence);
    }

  private:
    static CW_DEVICE bool exists(const Lane& lane, const Scan& scan, const Partition::Place& place, int index) {
        return lane.channel(index) < place.channels && 4 * lane.quad < scan.states;
    }

    static CW_DEVICE Lane start(const Params& params, const Partition::Place& place, const Sequence& sequence) {
        const Scan& scan = params.scan;
        Lane lane{wave_index<WaveSize>() * wave_channels + Lanes::column(), Lanes::part()};
        lane.own_channel = lane.channel(lane.quad * own_tokens / sweep_tokens);
        lane.own_token = lane.quad * own_tokens % sweep_tokens;
        const Field::Index own{.channel = place.first_channel + lane.own_channel};
        lane.bias = scan.delta_bias.read_or_zero(own, lane.own_channel < place.channels);
        lane.skip = scan.d.read_or_zero(own, lane.own_channel < place.channels);
        CW_UNROLL
        for (int index = 0; index < lane_channels; ++index) {
            const int64_t channel = place.first_channel + lane.channel(index);
            const bool wanted = exists(lane, scan, place, index) && sequence.slot.live;
            lane.rates[index] = read_rates(scan, channel, lane.quad, wanted);
            lane.carried[index] = params.grad_last_state.read_quad_or_zero(
                {.row = place.sequence, .channel = channel, .state = 4 * lane.quad}, wanted);
            CW_NO_UNROLL
            for (int chunk = params.partition.chunks - 1; chunk > place.chunk; --chunk) {
                if (!wanted) continue;
                params.summaries.fold(lane.carried[index], lane.rates[index],
                                      Summaries::entry(scan, params.partition, place.sequence, chunk, channel),
                                      lane.quad);
            }
        }
        return lane;
    }

    static CW_DEVICE void finish(Lane& lane, const Params& params, const Partition::Place& place,
                                 const Sequence& sequence) {
        const Scan& scan = params.scan;
        Vector<float, 2> scalars{lane.grad_skip, lane.grad_bias};
        CW_UNROLL
        for (float& sum : scalars.values)
            sum = lane_channels == 1 ? Lanes::sum(sum) : sum + shuffle_xor<WaveSize / 2>(sum);
        if (lane.own_token == 0 && lane.own_channel < place.channels) {
            store(params.partials.of_channel(scan, params.partition, place, place.first_channel + lane.own_channel) +
                      scan.states,
                  scalars);
        }
        CW_UNROLL
        for (int index = 0; index < lane_channels; ++index) {
            if (!exists(lane, scan, place, index)) continue;
            const int64_t channel = place.first_channel + lane.channel(index);
            float* grad_a = params.partials.of_channel(scan, params.partition, place, channel) + 4 * lane.quad;
            CW_UNROLL
            for (int state = 0; state < 4; ++state) grad_a[state] = lane.grad_a[index][state];
            if (place.chunk != 0) continue;
            params.grad_initial_state.write_quad({.row = place.sequence, .channel = channel, .state = 4 * lane.quad},
                                                 sequence.continues ? lane.carried[index] : Quad{});
        }
    }

    // `token` starts an interval. If the sequence starts later, this is its initial state: nothing changes it before.
    static CW_DEVICE Cells state_before(const Lane& lane, const Params& params, const Slab& slab, int64_t token) {
        const Partition::Place& place = slab.place;
        const Sequence& sequence = slab.sequence;
        Cells states;
        const float* saved =
            params.checkpoints + params.scan.checkpoint_offset(sequence.row, token, place.first_channel);
        CW_UNROLL
        for (int index = 0; index < lane_channels; ++index) {
            const bool wanted = exists(lane, params.scan, place, index);
            if (token >= sequence.tokens.first) {
                const int offset = lane.channel(index) * params.scan.states + 4 * lane.quad;
                states[index] = wanted ? load_streaming<Quad>(saved + offset) : Quad{};
            } else {
                states[index] = read_initial_state(params.scan, sequence, place.first_channel + lane.channel(index),
                                                   lane.quad, wanted);
            }
        }
        return states;
    }

    static CW_DEVICE Slab slab_of(const Params& params, int64_t block) {
        const Partition::Place place = params.partition.place(block, 0, params.partition.chunks);
        const Sequence sequence = params.scan.sequences[place.sequence];
        const int64_t row = sequence.row;
        const auto from = [&](const Signal& signal) CW_INLINE_LAMBDA { return signal.from(row, place.first_channel); };
        return {place,
                sequence,
                params.partition.tokens_of(place.chunk, sequence.tokens),
                from(params.u),
                from(params.delta),
                from(params.z),
                from(params.grad_out),
                Coefficients::source(params.scan.b, row, place.group),
                Coefficients::source(params.scan.c, row, place.group),
                from(params.grad_u),
                from(params.grad_delta),
                from(params.grad_z),
                from(params.out)};
    }

    template <Access Way>
    static CW_DEVICE Inflight fetch(const Slab& slab, const Scan& scan, const Window& window) {
        Inflight inflight{};
        Tile::template fetch<Way>(inflight.u, slab.u, window);
        Tile::template fetch<Way>(inflight.delta, slab.delta, window);
        Tile::template fetch<Way>(inflight.grad_out, slab.grad_out, window);
        Coefficients::fetch(inflight.b, slab.b, scan, window);
        Coefficients::fetch(inflight.c, slab.c, scan, window);
        if (scan.z.present()) Tile::template fetch<Way>(inflight.z, slab.z, window);
        return inflight;
    }

    template <Access Way>
    static CW_DEVICE void deposit(SharedStorage& shared, const Inflight& inflight, const Scan& scan,
                                  const Window& window) {
        const Slab& slab = shared.slab;
        shared.u.template deposit<Way>(inflight.u, slab.u, window);
        shared.delta.template deposit<Way>(inflight.delta, slab.delta, window);
        shared.grad_out.template deposit<Way>(inflight.grad_out, slab.grad_out, window);
        shared.z.template deposit<Way>(inflight.z, slab.z, window);
        shared.b.deposit(inflight.b, scan, window);
        shared.c.deposit(inflight.c, scan, window);
    }

    template <Access Way>
    static CW_DEVICE void write(SharedStorage& shared, const Window& window) {
        const Slab& slab = shared.slab;
        shared.u.template write<Way>(slab.grad_u, window);
        shared.delta.template write<Way>(slab.grad_delta, window);
        if (slab.grad_z.present()) shared.z.template write<Way>(slab.grad_z, window);
    }

    static CW_DEVICE void prefetch_tiles(const Slab& slab, const Scan& scan, const Window& window) {
        if (!window.whole() || window.channels != channels) return;
        prefetch_tile<channels>(slab.u, window);
        prefetch_tile<channels>(slab.delta, window);
        prefetch_tile<channels>(slab.z, window);
        prefetch_tile<channels>(slab.grad_out, window);
        Coefficients::prefetch(slab.b, scan, window);
        Coefficients::prefetch(slab.c, scan, window);
    }

    static CW_DEVICE void write_partials(const SharedStorage& shared, const Params& params, int64_t row, int64_t slab,
                                         const Window& window, int first) {
        const int token = thread_index() / (2 * tile_quads);
        const int matrix = thread_index() / tile_quads % 2;
        const int state = thread_index() % tile_quads * 4;
        if (token >= checkpoint_interval || !window.holds(first + token) || state >= params.scan.states) return;
        Quad sum{};
        CW_UNROLL
        for (int wave = 0; wave < waves; ++wave) {
            const auto terms = load<Quad>(&shared.wave_sums[wave][token][matrix * tile_states + state]);
            CW_UNROLL
            for (int index = 0; index < 4; ++index) sum[index] += terms[index];
        }
        float* sums = params.partials.of_token(params.scan, params.partition, row, slab, window.token + first);
        store(sums + (2 * token + matrix) * params.scan.states + state, sum);
    }

    // The tokens from one checkpoint to the next, which start at `first` in the tile: the later half, then the earlier.
    // `entering` is that checkpoint, and becomes the one before it.
    static CW_DEVICE void reverse_interval(Lane& lane, SharedStorage& shared, const Params& params,
                                           const Window& window, int first, Cells& entering) {
        prepare(lane, shared, params, window, first, 0);
        prepare(lane, shared, params, window, first, sweep_tokens);
        wave_sync();
        CW_NO_UNROLL
        for (int half = first + sweep_tokens < window.end ? sweep_tokens : 0; half >= 0; half -= sweep_tokens) {
            Cells states = entering;
            if (half != 0) {
                CW_UNROLL
                for (int token = 0; token < sweep_tokens; ++token) advance(states, lane, shared, first, 0, token);
            } else if (window.token + first > shared.slab.range.first) {
                entering = state_before(lane, params, shared.slab, window.token + first - checkpoint_interval);
            }
            const StateSums sums = sweep(lane, shared, first, half, states);
            emit(lane, shared, params, window, first, half, sums);
        }
    }

    static CW_DEVICE float* own_entry(const Lane& lane, Quad (&rows)[checkpoint_interval / 4][channels], int half) {
        const unsigned token = half + lane.own_token;
        return &rows[token / 4][lane.own_channel][token % 4];
    }

    static CW_DEVICE void prepare(const Lane& lane, SharedStorage& shared, const Params& params, const Window& window,
                                  int first, int half) {
        const int token = first + half + lane.own_token;
        Own steps = shared.delta.template get<own_tokens>(lane.own_channel, token);
        Own drives = shared.u.template get<own_tokens>(lane.own_channel, token);
        Own pulls = shared.grad_out.template get<own_tokens>(lane.own_channel, token);
        make_steps(steps, params.scan, lane.bias);
        CW_UNROLL
        for (int index = 0; index < own_tokens; ++index) {
            steps[index] = window.holds(token + index) ? steps[index] : 0;
            drives[index] *= steps[index];
        }
        if (params.z.present()) {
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
    static CW_DEVICE Cells advance(Cells& states, const Lane& lane, const SharedStorage& shared, int first, int half,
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

    static CW_DEVICE StateSums sweep(Lane& lane, SharedStorage& shared, int first, int half, const Cells& entering) {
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

    static CW_DEVICE void emit(Lane& lane, SharedStorage& shared, const Params& params, const Window& window, int first,
                               int half, const StateSums& sums) {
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
            y[index] += lane.skip * u[index];
            grad_u[index] = lane.skip * pulls[index] + steps[index] * adjoint_b[index];
            const float slope = params.scan.softplus ? sigmoid(delta[index] + lane.bias) : 1;
            grad_delta[index] = (u[index] * adjoint_b[index] + log_of_2 * decay_slope[index]) * slope;
            lane.grad_skip += pulls[index] * u[index];
            lane.grad_bias += window.holds(token + index) ? grad_delta[index] : 0;
        }
        if (params.z.present()) {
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
