// The backward scan. A block takes a slab of channels from its last token to its first, a tile at a time, and within a
// tile from checkpoint to checkpoint.
#pragma once

#include "ops/ssm/scan/gradient_sweep.hpp"
#include "platform/device/scheduling.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/fresh_thread.hpp"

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

template <class Chips, class T>
struct GradientKernel : KernelDefaults {
    using Arch = Chips;
    using Params = GradientParams;
    using Sweep = GradientSweep<Arch::wave_size, T>;
    using SharedStorage = typename Sweep::Storage;
    using Lanes = typename Sweep::Lanes;
    using Lane = typename Sweep::Lane;
    using Cells = typename Sweep::Cells;
    using Window = typename Sweep::Window;
    using Tile = typename Sweep::Tile;
    using Coefficients = typename Sweep::Coefficients;
    static constexpr int threads = Sweep::threads;
    // By shared memory at wave 64, and otherwise by registers.
    static constexpr int resident_blocks = Arch::wave_size == 64 ? Arch::shared_bytes / sizeof(SharedStorage)
                                           : sizeof(T) == 2 && Arch::shared_bytes > portable_shared_bytes ? 3
                                                                                                          : 2;
    // In registers, which only wave 64 has to spare. So it is with the next checkpoint.
    static constexpr bool holds_next_tile = Arch::wave_size == 64;
    static constexpr int channels = gradient_slab_channels;
    static constexpr int lane_channels = Sweep::lane_channels;

    struct Inflight {
        typename Tile::Held u, delta, z, grad_out;
        typename Coefficients::Held b, c;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        if (thread_index() == 0) shared.slab = slab_of(params, block);
        shared_sync();
        const GradientSlab& slab = shared.slab;
        const TokenRange& range = slab.range;
        const auto window_at = [&](int64_t token)
                                   CW_INLINE_LAMBDA { return Window::at(token, slab.place.channels, range); };

        Lane lane = start(params, shared, slab.place, slab.sequence);
        if (slab.sequence.slot.live && range.first < range.end) {
            int64_t token = Window::start_of(range.end - 1);
            Cells entering = state_before(lane, params, slab, (range.end - 1) & -int64_t{checkpoint_interval});
            Inflight ahead{};
            if (holds_next_tile) ahead = fetch<Access::absent>(slab, params.scan, window_at(token));
            for (; token + Window::tokens > range.first; token -= Window::tokens) {
                const Window window = window_at(token);
                const Window next = window_at(token - Window::tokens);
                with_access(Tile::access_of(params.access, window), [&](auto access) CW_INLINE_LAMBDA {
                    if (!holds_next_tile) ahead = fetch<access>(slab, params.scan, window);
                    deposit<access>(shared, ahead, params.scan, window);
                });
                if constexpr (!holds_next_tile) {
                    prefetch_tiles(slab, params.scan, next);
                } else if (token > range.first) {
                    with_access(Tile::access_of(params.access, next),
                                [&](auto access) CW_INLINE_LAMBDA { ahead = fetch<access>(slab, params.scan, next); });
                }
                CW_NO_UNROLL
                for (int first = (window.end - 1) & -checkpoint_interval; first + checkpoint_interval > window.first;
                     first -= checkpoint_interval) {
                    shared_sync();
                    reverse_interval(lane, shared, params, window, first, entering);
                    shared_sync();
                    write_partials(shared, params, slab.sequence.row, slab.place.slab, window, first);
                }
                if (slab.grad_u.present()) {
                    with_access(Tile::access_of(params.access, window),
                                [&](auto access) CW_INLINE_LAMBDA { write<access>(shared, window); });
                }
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

    static CW_DEVICE Lane start(const Params& params, SharedStorage& shared, const Partition::Place& place,
                                const Sequence& sequence) {
        const Scan& scan = params.scan;
        Lane lane{wave_index<Arch::wave_size>() * Sweep::wave_channels + Lanes::column(), Lanes::part()};
        lane.own_channel = lane.channel(lane.quad * Sweep::own_tokens / Sweep::sweep_tokens);
        lane.own_token = lane.quad * Sweep::own_tokens % Sweep::sweep_tokens;
        if (thread_index() < channels) {
            const Field::Index index{.channel = place.first_channel + thread_index()};
            shared.biases[thread_index()] = scan.delta_bias.read_or_zero(index, thread_index() < place.channels);
            shared.skips[thread_index()] = scan.d.read_or_zero(index, thread_index() < place.channels);
        }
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
            sum = lane_channels == 1 ? Lanes::sum(sum) : sum + shuffle_xor<Arch::wave_size / 2>(sum);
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
    static CW_DEVICE Cells state_before(const Lane& lane, const Params& params, const GradientSlab& slab,
                                        int64_t token) {
        const Partition::Place& place = slab.place;
        const Sequence& sequence = slab.sequence;
        Cells states;
        const float* saved =
            params.checkpoints + params.scan.checkpoint_offset(sequence.row, token, place.first_channel);
        CW_UNROLL
        for (int index = 0; index < lane_channels; ++index) {
            const bool wanted = exists(lane, params.scan, place, index);
            if (token >= sequence.tokens.first) {
                const int offset = lane.channel(index) * params.scan.checkpoint_states + 4 * lane.quad;
                states[index] = wanted ? load_constant<Quad>(saved + offset) : Quad{};
            } else {
                states[index] = read_initial_state(params.scan, sequence, place.first_channel + lane.channel(index),
                                                   lane.quad, wanted);
            }
        }
        return states;
    }

    static CW_DEVICE GradientSlab slab_of(const Params& params, int64_t block) {
        const Partition::Place place = params.partition.place(block, 0, params.partition.chunks);
        const Sequence sequence = params.scan.sequences[place.sequence];
        const int64_t row = sequence.row;
        const auto from = [&](const Signal& signal) CW_INLINE_LAMBDA { return signal.from(row, place.first_channel); };
        return {place,
                sequence,
                params.partition.tokens_of(place.chunk, TokenRange::of(sequence)),
                from(params.u),
                from(params.delta),
                from(params.z),
                from(params.grad_out),
                Coefficients::source(params.scan.b, row, place.group),
                Coefficients::source(params.scan.c, row, place.group),
                from(params.grad_u),
                from(params.grad_delta),
                from(params.grad_z),
                from(params.out),
                params.scan.sums.origin(row, place.first_channel)};
    }

    template <Access How>
    static CW_DEVICE Inflight fetch(const GradientSlab& slab, const Scan& scan, const Window& window) {
        Inflight inflight{};
        Tile::template fetch<How>(inflight.u, slab.u, window);
        Tile::template fetch<How>(inflight.delta, slab.delta, window);
        Tile::template fetch<How>(inflight.grad_out, slab.grad_out, window);
        Coefficients::fetch(inflight.b, slab.b, scan, window);
        Coefficients::fetch(inflight.c, slab.c, scan, window);
        if (scan.z.present()) Tile::template fetch<How>(inflight.z, slab.z, window);
        return inflight;
    }

    template <Access How>
    static CW_DEVICE void deposit(SharedStorage& shared, const Inflight& inflight, const Scan& scan,
                                  const Window& window) {
        const GradientSlab& slab = shared.slab;
        shared.u.template deposit<How>(inflight.u, slab.u, window);
        shared.delta.template deposit<How>(inflight.delta, slab.delta, window);
        shared.grad_out.template deposit<How>(inflight.grad_out, slab.grad_out, window);
        shared.z.template deposit<How>(inflight.z, slab.z, window);
        shared.b.deposit(inflight.b, scan, window, scan.normalizes);
        shared.c.deposit(inflight.c, scan, window, scan.normalizes);
    }

    template <Access How>
    static CW_DEVICE void write(SharedStorage& shared, const Window& window) {
        const GradientSlab& slab = shared.slab;
        shared.u.template write<How>(slab.grad_u, window);
        shared.delta.template write<How>(slab.grad_delta, window);
        if (slab.grad_z.present()) shared.z.template write<How>(slab.grad_z, window);
    }

    static CW_DEVICE void prefetch_tiles(const GradientSlab& slab, const Scan& scan, const Window& window) {
        if (!window.whole() || window.channels != channels) return;
        prefetch_tile<channels>(slab.u, window);
        prefetch_tile<channels>(slab.delta, window);
        prefetch_tile<channels>(slab.z, window);
        prefetch_tile<channels>(slab.grad_out, window);
        Coefficients::prefetch(slab.b, scan, window);
        Coefficients::prefetch(slab.c, scan, window);
    }

    static CW_DEVICE void write_partials(SharedStorage& shared, const Params& params, int64_t row, int64_t slab,
                                         const Window& window, int first) {
        const auto thread = static_cast<unsigned>(fresh_thread_index()); // as in leave_wave_sums
        const auto token = static_cast<int>(thread / (2 * tile_quads));
        const auto matrix = static_cast<int>(thread / tile_quads % 2);
        const auto state = static_cast<int>(thread % tile_quads * 4);
        if (token >= checkpoint_interval || !window.holds(first + token) || state >= params.scan.states) return;
        Quad sum{};
        CW_UNROLL
        for (int wave = 0; wave < Sweep::waves; ++wave) {
            const auto terms = load<Quad>(&shared.wave_sums(wave, token, matrix, state / 4));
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
        Sweep::prepare_steps(lane, shared, params.scan, window, first, 0);
        Sweep::prepare_steps(lane, shared, params.scan, window, first, Sweep::sweep_tokens);
        wave_sync();
        CW_NO_UNROLL
        for (int half = first + Sweep::sweep_tokens < window.end ? Sweep::sweep_tokens : 0; half >= 0;
             half -= Sweep::sweep_tokens) {
            const auto next_entering = [&]() CW_INLINE_LAMBDA {
                const int64_t token = window.token + first - (half == 0 ? checkpoint_interval : 0);
                const bool needed = token + checkpoint_interval > shared.slab.range.first;
                return needed ? state_before(lane, params, shared.slab, token) : Cells{};
            };
            Cells states = entering;
            if constexpr (holds_next_tile) entering = next_entering();
            Sweep::prefetch_bank_sums(lane, shared, params.scan, window, first + half);
            Sweep::prepare_pulls(lane, shared, params.scan, first + half);
            if (half != 0) {
                CW_UNROLL
                for (int token = 0; token < Sweep::sweep_tokens; ++token)
                    Sweep::advance(states, lane, shared, first, 0, token);
            }
            const auto sums = Sweep::sweep(lane, shared, first, half, window.end - (first + half), states);
            if constexpr (holds_next_tile) {
                // Awaited here: at the top of the loop, the wait would take in the loads of the next tile.
                await_load(entering[0][0]);
            } else {
                entering = next_entering(); // only now, and so twice, as the sweep has no registers to hold it
            }
            Sweep::emit(lane, shared, params.scan, window, first, half, sums);
            Sweep::leave_wave_sums(lane, shared, half, sums);
        }
    }
};

} // namespace cw::ssm
