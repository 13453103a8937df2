// The forward scan. A block walks a slab of channels through time, one token after another, with the states in
// registers: two or four lanes a channel. Work that is per token and not per state (softplus, the gate) is shared out
// among those lanes, a run of tokens each, so that none of it is done twice.
#pragma once

#include "ops/ssm/lanes.hpp"
#include "ops/ssm/summaries.hpp"
#include "platform/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::ssm {

enum class Walk : uint8_t {
    scan,
    state_summary,   // for the chunks after this one: entry k + 1 sums up chunk k, and entry 0 is the initial state
    adjoint_summary, // for the backward pass of the chunks before this one: entry k sums up chunk k
};

struct WalkParams {
    Scan scan;
    Partition partition;
    Signal u; // grad_out, for the adjoint
    Signal delta, z, out, y;
    Access access; // that they share
    Field last_state;
    float* checkpoints;
    Summaries summaries;
};

template <class Chips, int Channels, int Parts, int ResidentBlocks, bool HoldsNextTile,
          int PreparedTokens = tile_tokens>
struct WalkShape {
    using Arch = Chips;
    using Lanes = StateLanes<Arch::wave_size, Parts>;
    static constexpr int channels = Channels;
    static constexpr int parts = Parts;
    static constexpr int resident_blocks = ResidentBlocks;
    // In registers. Otherwise it is only brought to the L2, and the unit's other blocks hide the rest of the wait.
    static constexpr bool holds_next_tile = HoldsNextTile;
    static constexpr int prepared_tokens = PreparedTokens; // whose dt is in shared memory at one time
};

template <class Shape, class T, Walk Kind>
struct WalkKernel : KernelDefaults {
    using Arch = typename Shape::Arch;
    using Lanes = typename Shape::Lanes;
    using Params = WalkParams;
    static constexpr int threads = Shape::channels * Shape::parts;
    static constexpr int resident_blocks =
        sizeof(T) == 2 ? Shape::resident_blocks : divide_up(Shape::resident_blocks, 2);
    static constexpr int quads = tile_quads / Shape::parts;
    static constexpr int round_tokens = 4 * Shape::parts;
    static constexpr int prepared_rounds = Shape::prepared_tokens / round_tokens;
    static constexpr bool reads_b = Kind != Walk::adjoint_summary;
    static constexpr bool reads_c = Kind != Walk::state_summary; // and z

    using Tile = SignalTile<T, Shape::channels, threads>;
    using Coefficients = CoefficientTile<T, threads>;

    struct SharedStorage {
        Tile u, delta, z, out;
        Coefficients b, c;
        // Four tokens of a channel each. The planes are dt, and what multiplies b (dt u) or, for the adjoint, c.
        Quad planes[2][Shape::prepared_tokens / 4][Shape::channels];
    };

    // The tensors, from the block's first channel.
    struct Slab {
        Signal u, delta, z, b, c, out, y;
        float* checkpoints; // this lane's, for the row's first token
    };

    struct Inflight {
        typename Tile::Held u, delta, z;
        typename Coefficients::Held b, c;
    };

    struct Lane {
        int channel; // in the slab
        int part;
        float bias;
        float skip;
        float duration;
        Quad rates[quads];
        Quad states[quads];
        Quad decays[quads]; // since the chunk began; for the adjoint alone

        [[nodiscard]] CW_DEVICE int quad(int index) const { return part * quads + index; }
        // Where the channel lies in a row of a plane. Neighbouring lanes, which go to different halves of the rows or
        // to different planes, then reach different banks.
        [[nodiscard]] CW_DEVICE int column(int plane, int rows_part) const {
            return channel ^ (4 * plane) ^ (rows_part >= Shape::parts / 2 ? 4 : 0);
        }
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Partition& partition = params.partition;
        const Partition::Place place = partition.place(block, Kind == Walk::adjoint_summary ? 1 : 0,
                                                       partition.chunks - (Kind == Walk::scan ? 0 : 1));
        const Sequence sequence = params.scan.sequences[place.sequence];
        if (!sequence.slot.live) return;
        const TokenRange range = partition.tokens_of(place.chunk, sequence.tokens);
        Lane lane = start(params, place, sequence);
        const Slab slab = slab_of(params, place, sequence.row, lane);

        Window window = Window::at(range.first & -int64_t{tile_tokens}, place.channels, range);
        Inflight ahead{};
        if (Shape::holds_next_tile && window.first < window.end)
            ahead = fetch<Access::absent>(slab, params.scan, window);
        while (window.first < window.end) {
            const int64_t token = window.token + tile_tokens;
            const Window next{token, window.channels, 0, within_tile(range.end - token, tile_tokens)};
            const Access access = Tile::way_of(params.access, window);
            with_access(access, [&](auto way) CW_INLINE_LAMBDA {
                if (!Shape::holds_next_tile) ahead = fetch<way>(slab, params.scan, window);
                deposit<way>(shared, ahead, slab, params.scan, window);
            });
            if (!Shape::holds_next_tile) {
                prefetch_tiles(slab, params.scan, next);
            } else if (next.end != 0) {
                with_access(Tile::way_of(params.access, next),
                            [&](auto way) CW_INLINE_LAMBDA { ahead = fetch<way>(slab, params.scan, next); });
            }
            shared_sync();
            walk_tile(lane, shared, slab, params.scan, window);
            shared_sync();
            if constexpr (Kind == Walk::scan) write(shared, slab, window, access);
            window = next;
        }
        finish(lane, params, place, sequence);
    }

  private:
    static CW_DEVICE Slab slab_of(const Params& params, const Partition::Place& place, int64_t row, const Lane& lane) {
        const int64_t channel = place.first_channel;
        const int64_t saved = params.scan.checkpoint_offset(row, 0, channel + lane.channel) + 4 * lane.quad(0);
        return {params.u.from(row, channel),
                params.delta.from(row, channel),
                params.z.from(row, channel),
                Coefficients::source(params.scan.b, row, place.group),
                Coefficients::source(params.scan.c, row, place.group),
                params.out.from(row, channel),
                params.y.from(row, channel),
                params.checkpoints != nullptr ? params.checkpoints + saved : nullptr};
    }

    static CW_DEVICE bool exists(const Lane& lane, const Scan& scan, int channels, int index) {
        return lane.channel < channels && 4 * lane.quad(index) < scan.states;
    }

    static CW_DEVICE Lane start(const Params& params, const Partition::Place& place, const Sequence& sequence) {
        const Scan& scan = params.scan;
        Lane lane{wave_index<Arch::wave_size>() * Lanes::columns + Lanes::column(), Lanes::part()};
        const int64_t channel = place.first_channel + lane.channel;
        const bool inside = lane.channel < place.channels;
        const int64_t first_entry = Summaries::entry(scan, params.partition, place.sequence, 0, channel);
        lane.bias = scan.delta_bias.read_or_zero({.channel = channel}, inside);
        lane.skip = scan.d.read_or_zero({.channel = channel}, inside);
        // With chunks, only the first launch reads the initial state: the second may be overwriting it.
        const bool reads_initial = Kind == Walk::scan ? params.partition.chunks == 1 : place.chunk == 0;
        CW_UNROLL
        for (int index = 0; index < quads; ++index) {
            const bool wanted = exists(lane, scan, place.channels, index);
            lane.rates[index] = read_rates(scan, channel, lane.quad(index), wanted);
            lane.decays[index] = {1, 1, 1, 1};
            const Quad initial = read_initial_state(scan, sequence, channel, lane.quad(index), wanted && reads_initial);
            if constexpr (Kind == Walk::scan) {
                lane.states[index] = initial;
            } else if (reads_initial && inside) {
                store(params.summaries.addition(first_entry, lane.quad(index)), initial);
                if (lane.quad(index) == 0) params.summaries.durations[first_entry] = 0;
            }
        }
        if (Kind == Walk::scan && !reads_initial && inside) {
            for (int chunk = 0; chunk <= place.chunk; ++chunk) {
                CW_UNROLL
                for (int index = 0; index < quads; ++index) {
                    params.summaries.fold(lane.states[index], lane.rates[index], first_entry + chunk * scan.channels,
                                          lane.quad(index));
                }
            }
        }
        return lane;
    }

    static CW_DEVICE void finish(const Lane& lane, const Params& params, const Partition::Place& place,
                                 const Sequence& sequence) {
        const int64_t channel = place.first_channel + lane.channel;
        if constexpr (Kind == Walk::scan) {
            if (place.chunk != params.partition.chunks - 1) return;
            CW_UNROLL
            for (int index = 0; index < quads; ++index) {
                if (!exists(lane, params.scan, place.channels, index)) continue;
                params.last_state.write_quad(
                    {.row = sequence.slot.index, .channel = channel, .state = 4 * lane.quad(index)},
                    lane.states[index]);
            }
        } else {
            if (lane.channel >= place.channels) return;
            const int64_t entry = Summaries::entry(params.scan, params.partition, place.sequence,
                                                   place.chunk + (Kind == Walk::state_summary ? 1 : 0), channel);
            if (lane.part == 0) params.summaries.durations[entry] = lane.duration;
            CW_UNROLL
            for (int index = 0; index < quads; ++index) {
                store(params.summaries.addition(entry, lane.quad(index)), lane.states[index]);
            }
        }
    }

    template <Access Way>
    static CW_DEVICE Inflight fetch(const Slab& slab, const Scan& scan, const Window& window) {
        Inflight inflight{};
        Tile::template fetch<Way>(inflight.u, slab.u, window);
        Tile::template fetch<Way>(inflight.delta, slab.delta, window);
        if constexpr (reads_b) Coefficients::fetch(inflight.b, slab.b, scan, window);
        if constexpr (reads_c) Coefficients::fetch(inflight.c, slab.c, scan, window);
        if (reads_c && slab.z.present()) Tile::template fetch<Way>(inflight.z, slab.z, window);
        return inflight;
    }

    template <Access Way>
    static CW_DEVICE void deposit(SharedStorage& shared, const Inflight& inflight, const Slab& slab, const Scan& scan,
                                  const Window& window) {
        shared.u.template deposit<Way>(inflight.u, slab.u, window);
        shared.delta.template deposit<Way>(inflight.delta, slab.delta, window);
        if constexpr (reads_c) shared.z.template deposit<Way>(inflight.z, slab.z, window);
        if constexpr (reads_b) shared.b.deposit(inflight.b, scan, window);
        if constexpr (reads_c) shared.c.deposit(inflight.c, scan, window);
    }

    static CW_DEVICE void prefetch_tiles(const Slab& slab, const Scan& scan, const Window& window) {
        if (!window.whole() || window.channels != Shape::channels) return;
        prefetch_tile<Shape::channels>(slab.u, window);
        prefetch_tile<Shape::channels>(slab.delta, window);
        if constexpr (reads_c) prefetch_tile<Shape::channels>(slab.z, window);
        if constexpr (reads_b) Coefficients::prefetch(slab.b, scan, window);
        if constexpr (reads_c) Coefficients::prefetch(slab.c, scan, window);
    }

    static CW_DEVICE void write(SharedStorage& shared, const Slab& slab, const Window& window, Access access) {
        if (slab.out.present()) {
            with_access(access, [&](auto way) CW_INLINE_LAMBDA { shared.out.template write<way>(slab.out, window); });
        }
        if (!slab.y.present()) return;
        shared.u.template write<Access::absent>(slab.y, window); // y has taken u's place
        shared_sync();
    }

    static CW_DEVICE void walk_tile(Lane& lane, SharedStorage& shared, const Slab& slab, const Scan& scan,
                                    const Window& window) {
        CW_NO_UNROLL
        for (int first = window.first & -Shape::prepared_tokens; first < window.end; first += Shape::prepared_tokens) {
            if constexpr (Shape::prepared_tokens < tile_tokens) wave_sync();
            prepare(lane, shared, slab, scan, window, first);
            wave_sync();
            const int end = smaller(window.end, first + Shape::prepared_tokens);
            CW_NO_UNROLL
            for (int token = larger(first, window.first & -round_tokens); token < end; token += round_tokens) {
                if constexpr (Kind == Walk::scan) save_checkpoint(lane, slab, scan, window, token);
                const Vector<float, round_tokens> terms = advance(lane, shared, token, token - first);
                if constexpr (Kind == Walk::scan) leave_terms(lane, shared, token - first, terms);
            }
            if constexpr (Kind == Walk::scan) emit(lane, shared, slab, first);
            if constexpr (Shape::prepared_tokens == tile_tokens) break;
        }
    }

    static CW_DEVICE void prepare(const Lane& lane, SharedStorage& shared, const Slab& slab, const Scan& scan,
                                  const Window& window, int first) {
        // A run of tokens for each lane, in one piece: its series are then independent of each other.
        constexpr int count = 4 * prepared_rounds;
        const int token = first + lane.part * count;
        auto steps = shared.delta.template get<count>(lane.channel, token);
        auto drives = shared.u.template get<count>(lane.channel, token);
        make_steps(steps, scan, lane.bias);
        if constexpr (Kind != Walk::adjoint_summary) {
            CW_UNROLL
            for (int index = 0; index < count; ++index) drives[index] *= steps[index];
        } else if (slab.z.present()) {
            const auto z = shared.z.template get<count>(lane.channel, token);
            CW_UNROLL
            for (int index = 0; index < count; ++index) drives[index] *= silu(z[index]);
        }
        const int first_row = lane.part * prepared_rounds;
        CW_UNROLL
        for (int run = 0; run < prepared_rounds; ++run) {
            store(&shared.planes[0][first_row + run][lane.column(0, lane.part)],
                  bit_cast<Vector<Quad, prepared_rounds>>(steps)[run]);
            store(&shared.planes[1][first_row + run][lane.column(1, lane.part)],
                  bit_cast<Vector<Quad, prepared_rounds>>(drives)[run]);
        }
        if (window.whole()) return;
        CW_NO_UNROLL
        for (int index = 0; index < count; ++index) {
            if (!window.holds(token + index))
                shared.planes[0][first_row + index / 4][lane.column(0, lane.part)][index % 4] = 0;
        }
    }

    static CW_DEVICE void save_checkpoint(const Lane& lane, const Slab& slab, const Scan& scan, const Window& window,
                                          int token) {
        if (slab.checkpoints == nullptr || token % checkpoint_interval != 0 || token < window.first) return;
        float* saved = slab.checkpoints + scan.checkpoint_offset(0, window.token + token, 0);
        CW_UNROLL
        for (int index = 0; index < quads; ++index) {
            if (exists(lane, scan, window.channels, index)) store_streaming(saved + 4 * index, lane.states[index]);
        }
    }

    struct Token {
        Quad steps; // of its run of four
        Quad drives;
        Quad b[quads];
        Quad c[quads];
    };

    // Moves on to `token`, which counts from the round's first.
    static CW_DEVICE void read_token(Token& read, const Lane& lane, const SharedStorage& shared, int first_token,
                                     int first_prepared, int token) {
        if (token % 4 == 0) {
            const int row = static_cast<unsigned>(first_prepared) / 4 + token / 4;
            const int rows_part = static_cast<unsigned>(row) / prepared_rounds;
            read.steps = load<Quad>(&shared.planes[0][row][lane.column(0, rows_part)]);
            read.drives = load<Quad>(&shared.planes[1][row][lane.column(1, rows_part)]);
        }
        CW_UNROLL
        for (int index = 0; index < quads; ++index) {
            if constexpr (reads_b) read.b[index] = shared.b.quad(first_token + token, lane.quad(index));
            if constexpr (reads_c) read.c[index] = shared.c.quad(first_token + token, lane.quad(index));
        }
    }

    // One round of tokens. Returns this lane's share of each one's y.
    static CW_DEVICE Vector<float, round_tokens> advance(Lane& lane, const SharedStorage& shared, int first_token,
                                                         int first_prepared) {
        // AMD's compiler puts each read just before its use, and two waves are too few to hide that.
        constexpr bool reads_ahead = (Arch::targets & target::nvidia) == 0;
        Vector<float, round_tokens> terms{};
        Token next{};
        CW_UNROLL
        for (int token = 0; token < round_tokens; ++token) {
            if (!reads_ahead || token == 0) read_token(next, lane, shared, first_token, first_prepared, token);
            const Token now = next;
            if (reads_ahead && token + 1 < round_tokens) {
                read_token(next, lane, shared, first_token, first_prepared, token + 1);
                schedule_fence();
            }
            const float step = now.steps[token % 4];
            const Quad drive = all_four(now.drives[token % 4]);
            lane.duration += step;
            CW_UNROLL
            for (int index = 0; index < quads; ++index) {
                const Quad decays = fast_exp2(all_four(step) * lane.rates[index]);
                Quad& states = lane.states[index];
                if constexpr (Kind == Walk::adjoint_summary) {
                    lane.decays[index] = lane.decays[index] * decays;
                    states = multiply_add(lane.decays[index], drive * now.c[index], states);
                } else {
                    states = multiply_add(decays, states, drive * now.b[index]);
                    terms[token] = index == 0 ? dot(now.c[index], states) : dot(now.c[index], states, terms[token]);
                }
            }
        }
        return terms;
    }

    // Two halves of each y take the places of its token's step and drive. Nothing here waits for a sum over them.
    static CW_DEVICE void leave_terms(const Lane& lane, SharedStorage& shared, int first_prepared,
                                      const Vector<float, round_tokens>& terms) {
        Vector<float, 8> halves;
        if constexpr (Shape::parts == 2) {
            halves = terms;
        } else {
            halves = split_sum<Arch::wave_size / 2>(terms);
        }
        wave_sync();
        const int plane = lane.part * 2 / Shape::parts;
        CW_UNROLL
        for (int run = 0; run < 2; ++run) {
            const unsigned row = static_cast<unsigned>(first_prepared) / 4 + 2 * (lane.part % (Shape::parts / 2)) + run;
            store(&shared.planes[plane][row][lane.column(plane, row / prepared_rounds)],
                  bit_cast<Vector<Quad, 2>>(halves)[run]);
        }
    }

    static CW_DEVICE void emit(const Lane& lane, SharedStorage& shared, const Slab& slab, int first) {
        constexpr int count = 4 * prepared_rounds;
        const int token = first + lane.part * count;
        wave_sync();
        auto y = shared.u.template get<count>(lane.channel, token);
        CW_UNROLL
        for (int run = 0; run < prepared_rounds; ++run) {
            const int row = lane.part * prepared_rounds + run;
            const auto low = load<Quad>(&shared.planes[0][row][lane.column(0, lane.part)]);
            const auto high = load<Quad>(&shared.planes[1][row][lane.column(1, lane.part)]);
            CW_UNROLL
            for (int index = 0; index < 4; ++index)
                y[4 * run + index] = lane.skip * y[4 * run + index] + low[index] + high[index];
        }
        if (slab.y.present()) shared.u.set(lane.channel, token, y);
        if (slab.z.present()) {
            const auto z = shared.z.template get<count>(lane.channel, token);
            CW_UNROLL
            for (int index = 0; index < count; ++index) y[index] *= silu(z[index]);
        }
        shared.out.set(lane.channel, token, y);
    }
};

} // namespace cw::ssm
