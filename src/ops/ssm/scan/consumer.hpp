// A lane's states, in registers, and the recurrence over prepared tokens.
#pragma once

#include "ops/ssm/scan/walk.hpp"

namespace cw::ssm {

template <class Shape, class T, Walk Kind>
class Consumer {
    using Arch = typename Shape::Arch;
    using Window = typename Shape::template Window<T>;
    using Coefficients = typename Shape::template Coefficients<T>;
    static constexpr int quads = tile_quads / Shape::parts;
    static constexpr int round_tokens = Shape::round_tokens;
    static constexpr bool backwards = Kind == Walk::adjoint_summary;

  public:
    CW_DEVICE Consumer(const WalkParams& params, const WalkJob& job)
        : channel_(Shape::own_channel()), part_(Shape::Lanes::part()) {
        const Scan& scan = params.scan;
        const Partition::Place& place = job.place;
        const int64_t channel = place.first_channel + channel_;
        const bool inside = channel_ < place.channels;
        const int64_t first_entry = Summaries::entry(scan, params.partition, place.sequence, 0, channel);
        if (Kind == Walk::scan && params.checkpoints != nullptr && inside) {
            const int64_t token = (job.range.first + checkpoint_interval - 1) & -int64_t{checkpoint_interval};
            checkpoint_ = params.checkpoints + scan.checkpoint_offset(job.sequence.row, token, channel) + 4 * quad(0);
            saved_quads_ = within_tile(scan.states / 4 - quad(0), quads);
        }
        // With chunks, only the first launch reads the initial state: the second may be overwriting it.
        const bool reads_initial = Kind == Walk::scan ? params.partition.chunks == 1 : place.chunk == 0;
        CW_UNROLL
        for (int index = 0; index < quads; ++index) {
            const bool wanted = exists(scan, place.channels, index);
            rates_[index] = read_rates(scan, channel, quad(index), wanted);
            const Quad initial = read_initial_state(scan, job.sequence, channel, quad(index), wanted && reads_initial);
            if constexpr (Kind == Walk::scan) {
                states_[index] = initial;
            } else if (reads_initial && inside) {
                store(params.summaries.addition(first_entry, quad(index)), initial);
                if (quad(index) == 0) params.summaries.durations[first_entry] = 0;
            }
        }
        const bool folds = Kind == Walk::scan && !reads_initial && inside;
        for (int chunk = 0; folds && chunk <= place.chunk; ++chunk) {
            CW_UNROLL
            for (int index = 0; index < quads; ++index)
                params.summaries.fold(states_[index], rates_[index], first_entry + chunk * scan.channels, quad(index));
        }
    }

    // The window's tokens among those that were prepared, from `first` on.
    CW_DEVICE void walk(Planes<Shape>& planes, const Coefficients& coefficients, const Scan& scan, const Window& window,
                        int first) {
        int token = larger(first, window.first & -round_tokens);
        const int end = smaller(window.end, first + Shape::prepared_tokens);
        if constexpr (backwards) {
            walk_back(planes, coefficients, token, end);
        } else {
            CW_NO_UNROLL
            for (int left = end - token; left > 0; left -= round_tokens, token += round_tokens) {
                if constexpr (Kind == Walk::scan)
                    save_checkpoint(scan, (token & (checkpoint_interval - 1)) == 0 && token >= window.first);
                const Vector<float, round_tokens> terms = advance(planes, coefficients, token);
                if constexpr (Kind == Walk::scan) leave_terms(planes, token, terms);
            }
        }
    }

    CW_DEVICE void finish(const WalkParams& params, const WalkJob& job) const {
        const Partition::Place& place = job.place;
        const int64_t channel = place.first_channel + channel_;
        if constexpr (Kind == Walk::scan) {
            if (place.chunk != params.partition.chunks - 1) return;
            CW_UNROLL
            for (int index = 0; index < quads; ++index) {
                if (!exists(params.scan, place.channels, index)) continue;
                params.last_state.write_quad(
                    {.row = job.sequence.slot.index, .channel = channel, .state = 4 * quad(index)}, states_[index]);
            }
        } else {
            if (channel_ >= place.channels) return;
            const int64_t entry = Summaries::entry(params.scan, params.partition, place.sequence,
                                                   place.chunk + (Kind == Walk::state_summary ? 1 : 0), channel);
            if (part_ == 0) params.summaries.durations[entry] = duration_;
            CW_UNROLL
            for (int index = 0; index < quads; ++index)
                store(params.summaries.addition(entry, quad(index)), backwards ? adjoints_[index] : states_[index]);
        }
    }

  private:
    [[nodiscard]] CW_DEVICE int quad(int index) const { return part_ * quads + index; }

    [[nodiscard]] CW_DEVICE bool exists(const Scan& scan, int channels, int index) const {
        return channel_ < channels && 4 * quad(index) < scan.states;
    }

    // Tiles come in the order of time, but the adjoint runs back through each, and is then taken to the chunk's start.
    // A running product of the decays would overflow where the adjoint does not.
    CW_DEVICE void walk_back(Planes<Shape>& planes, const Coefficients& coefficients, int first, int end) {
        const float earlier = duration_;
        CW_NO_UNROLL
        for (int round = (end - 1) & -round_tokens; round >= first; round -= round_tokens) {
            advance(planes, coefficients, round);
        }
        CW_UNROLL
        for (int index = 0; index < quads; ++index) {
            const Quad added = decayed(states_[index], rates_[index], earlier);
            CW_UNROLL
            for (int state = 0; state < 4; ++state) adjoints_[index][state] += added[state];
            states_[index] = {};
        }
    }

    // With no branch: the compiler would move half of the round's exponentials above one, and nothing to overlap them.
    CW_DEVICE void save_checkpoint(const Scan& scan, bool due) {
        CW_UNROLL
        for (int index = 0; index < quads; ++index) {
            if (due && index < saved_quads_) store_streaming(checkpoint_ + 4 * index, states_[index]);
        }
        checkpoint_ += due && saved_quads_ != 0 ? scan.checkpoint_offset(0, checkpoint_interval, 0) : 0;
    }

    struct Token {
        Quad steps; // of its run of four
        Quad drives;
        Quad b[quads];
        Quad c[quads];
    };

    static CW_DEVICE unsigned row_of(int token) {
        return static_cast<unsigned>(Shape::prepared_tokens < Window::tokens ? token & (Shape::prepared_tokens - 1)
                                                                             : token) /
               4;
    }

    // Counts from the round's first.
    static CW_DEVICE int token_at(int turn) { return backwards ? round_tokens - 1 - turn : turn; }

    // Moves on to the token of this turn.
    CW_DEVICE void read_token(Token& read, Planes<Shape>& planes, const Coefficients& coefficients, int round,
                              int turn) const {
        const int token = token_at(turn);
        if (turn % 4 == 0) {
            read.steps = load<Quad>(planes.at(0, row_of(round) + token / 4, channel_));
            read.drives = load<Quad>(planes.at(1, row_of(round) + token / 4, channel_));
        }
        CW_UNROLL
        for (int index = 0; index < quads; ++index) {
            if constexpr (reads_b<Kind>) read.b[index] = coefficients.b.quad(round + token, quad(index));
            if constexpr (reads_c<Kind>) read.c[index] = coefficients.c.quad(round + token, quad(index));
        }
    }

    // The round that starts at token `round`. Returns this lane's share of each token's y.
    CW_DEVICE Vector<float, round_tokens> advance(Planes<Shape>& planes, const Coefficients& coefficients, int round) {
        Vector<float, round_tokens> terms{};
        Token next{};
        read_token(next, planes, coefficients, round, 0);
        CW_UNROLL
        for (int turn = 0; turn < round_tokens; ++turn) {
            const int token = token_at(turn);
            const Token now = next;
            if (turn + 1 < round_tokens) {
                read_token(next, planes, coefficients, round, turn + 1);
                schedule_fence(); // or AMD's compiler puts each read just before its use
            }
            const float step = now.steps[token % 4];
            const Quad drive = all_four(now.drives[token % 4]);
            duration_ += step;
            CW_UNROLL
            for (int index = 0; index < quads; ++index) {
                const Quad decays = fast_exp2(all_four(step) * rates_[index]);
                Quad& states = states_[index];
                if constexpr (backwards) {
                    states = decays * multiply_add(drive, now.c[index], states);
                } else {
                    states = multiply_add(decays, states, drive * now.b[index]);
                    terms[token] = index == 0 ? dot(now.c[index], states) : dot(now.c[index], states, terms[token]);
                }
            }
        }
        return terms;
    }

    // Two halves of each y take the places of its token's step and drive. Nothing here waits for a sum over them.
    CW_DEVICE void leave_terms(Planes<Shape>& planes, int round, const Vector<float, round_tokens>& terms) const {
        Vector<float, 8> halves;
        if constexpr (Shape::parts == 2) {
            halves = terms;
        } else {
            halves = split_sum<Arch::wave_size / 2>(terms);
        }
        wave_sync();
        const int plane = part_ * 2 / Shape::parts;
        CW_UNROLL
        for (int run = 0; run < 2; ++run) {
            const unsigned row = row_of(round) + 2 * (part_ % (Shape::parts / 2)) + run;
            store(planes.at(plane, row, channel_), bit_cast<Vector<Quad, 2>>(halves)[run]);
        }
    }

    int channel_; // in the slab
    int part_;
    float* checkpoint_ = nullptr; // this lane's part of the next one
    int saved_quads_ = 0;
    float duration_ = 0;
    Quad rates_[quads];
    Quad states_[quads] = {};
    Quad adjoints_[quads] = {}; // at the chunk's start, of the tiles so far
};

} // namespace cw::ssm
