// KDA's gradients of q, k and the gate. A block takes one interval of one head, and a slab of its keys.
//
// The matrix units sum over the values: each signal against the states, and against the other tokens. What is left has a
// decay for each channel and pair of tokens, so a thread takes one channel through all the pairs, in f32. It multiplies
// the decays up token by token, so that none is ever divided by.
#pragma once

#include "ops/recurrent/gates.hpp"
#include "ops/recurrent/gradient/gradient.hpp"
#include "ops/recurrent/scaling.hpp"
#include "platform/host/launch.hpp"

namespace cw::recurrent {

constexpr int channel_key_slab = 128;

template <class Unit, int ValueSlab>
struct ChannelGradientKernel {
    using Arch = typename Unit::Arch;
    using Fragment = typename Unit::Fragment;
    using Sums = typename Unit::Sums;
    using Params = Gradient;
    static constexpr int tokens = channel_interval;
    static constexpr int keys = channel_key_slab;
    static constexpr int threads = 4 * Arch::wave_size;
    static constexpr int resident_blocks = all_have<Arch, feature::async_copy> ? 2 : 1;
    static constexpr unsigned promises = sizeof(typename Unit::Element) == 2 ? promise::no_spills | promise::matrix_instructions : 0;

    // The first two are read against the state, and the last against its gradient.
    enum Signal : uint8_t { dout, dv, written, signals };

    struct Operands {
        typename Unit::template Tile<tokens, ValueSlab> signals[3];
        typename Unit::template Across<ValueSlab, keys> states[2];
    };

    struct Products {
        alignas(chunk_bytes) float by_state[signals][tokens][keys + 4];
        // [later][earlier]: dout, and minus dv, times what the earlier token wrote.
        alignas(chunk_bytes) Vector<float, 2> pairs[tokens][tokens];
    };

    struct SharedStorage {
        union {
            Operands operands;
            Products products;
        };
        alignas(chunk_bytes) float betas[tokens];
        alignas(chunk_bytes) float norms[2][tokens]; // of q and k; 0 past the piece's end
        alignas(chunk_bytes) float along[2][tokens]; // each gradient's part along its input
    };

    static void launch(const Queue& queue, const Gradient& in) {
        cw::launch<ChannelGradientKernel>(queue, {int64_t{in.key_slabs} * in.heads * in.states.intervals.count}, in);
    }

    static CW_DEVICE void run(const Gradient& in, SharedStorage& shared, int64_t block) {
        const int64_t item = block / in.key_slabs;
        const auto interval = static_cast<int>(item / in.heads);
        const auto head = static_cast<int>(item - int64_t{interval} * in.heads);
        const Place place{Stretch::of(in.sequences, in.states.intervals, interval), interval, head, head / in.group_heads,
                          static_cast<int>(block - item * in.key_slabs) * keys};
        Vector<float, 2> totals{}; // of the rate's gradient, and the bias's
        for_each_piece<Arch::wave_size, tokens>(in, place, [&](const Piece& piece) CW_INLINE_LAMBDA {
            const float dot = multiply(in, shared, place, piece);
            Channel channel(in, shared, place, piece);
            if (thread_index() < keys) channel.differentiate(dot, totals);
            if (in.normalizes && !in.has_partials) channel.project();
            if (thread_index() < keys) channel.write();
        });
        if (const int key = place.first_key + thread_index(); thread_index() < keys && key < in.key_size) {
            in.rate_terms[item * in.key_size + key] = totals[0];
            in.bias_terms[item * in.key_size + key] = totals[1];
        }
    }

  private:
    struct Place : Stretch {
        int interval, head, group, first_key;
    };

    using Column = Vector<float, tokens>;

    static CW_DEVICE void set_token_factors(const Gradient& in, SharedStorage& shared, const Place& place, const Piece& piece) {
        const int token = thread_index();
        if (token >= tokens) return;
        const bool inside = token < piece.size;
        const PendingFloat beta(place.rows_of(in.gating.beta, place.head, piece.begin, piece.size).floats_at(token), inside);
        Vector<float, 2> norms{1, 1};
        if (in.normalizes && inside) norms = in.norms[place.group * in.tokens() + place.token_at(in, piece.begin + token)];
        shared.betas[token] = inside ? beta_of(in.gating, beta.value(in.gating.beta.first.dtype)) : 0;
        CW_UNROLL
        for (int side = 0; side < 2; ++side) shared.norms[side][token] = inside ? norms[side] : 0;
    }

    // Fills the products, and returns the thread's channel of the state times its gradient. A wave has half of the
    // tokens, against half of the keys and half of the tokens.
    static CW_DEVICE float multiply(const Gradient& in, SharedStorage& shared, const Place& place, const Piece& piece) {
        constexpr int steps = ValueSlab / fragment_size, columns = keys / 2 / fragment_size;
        const int wave = wave_uniform(wave_index<Arch::wave_size>());
        const int first_own = wave % 2 * fragment_size, half = wave / 2;
        const bool has_state[2] = {piece.begin == place.begin, piece.end() == place.end};
        Sums by_state[signals][columns] = {};
        Sums pairs[2][1] = {};
        float dot = 0;
        shared_sync();
        set_token_factors(in, shared, place, piece);
        CW_NO_UNROLL
        for (int first_value = 0; first_value < in.value_size; first_value += ValueSlab) {
            float undoing[2] = {1, 1};
            CW_UNROLL
            for (int which = 0; which < 2 && is_narrow<Unit>; ++which) {
                const int64_t index = (int64_t{place.interval} * in.heads + place.head) * divide_up(in.value_size, slab_lines) + first_value / slab_lines;
                if (has_state[which]) undoing[which] = (which == 0 ? in.states : in.dstates).scales[index];
            }
            bring(in, shared.operands, place, piece, first_value, has_state);
            CW_UNROLL
            for (int signal = 0; signal < signals; ++signal) {
                typename Unit::Own own[steps];
                CW_UNROLL
                for (int step = 0; step < steps; ++step) own[step] = Fragment::read_own(shared.operands.signals[signal], first_own, step * fragment_size);
                const auto operand = [&](int step) CW_INLINE_LAMBDA { return own[step]; };
                rescale<Unit>(by_state[signal], 1 / undoing[signal / 2]);
                Unit::template start_across<steps, true>(by_state[signal], operand, shared.operands.states[signal / 2], half * keys / 2);
                rescale<Unit>(by_state[signal], undoing[signal / 2]);
                if (signal != written) Unit::template start_along<steps, true>(pairs[signal % 2], operand, shared.operands.signals[written], half * fragment_size);
            }
            if (thread_index() < keys) dot += channel_dot(shared.operands) * undoing[0] * undoing[1];
            shared_sync();
        }
        if (in.value_size == 0) shared_sync();

        const int lane = lane_of<Fragment>();
        CW_UNROLL
        for (int element = 0; element < Fragment::per_lane; ++element) {
            const int own = first_own + Fragment::own(lane, element), other = Fragment::other(lane, element);
            const float factors[signals] = {1, -1, shared.betas[own]};
            CW_UNROLL
            for (int index = 0; index < signals * columns; ++index) {
                const int signal = index / columns, column = index % columns;
                shared.products.by_state[signal][own][half * keys / 2 + column * fragment_size + other] = by_state[signal][column][element] * factors[signal];
            }
            const float beta = shared.betas[half * fragment_size + other];
            shared.products.pairs[own][half * fragment_size + other] = {pairs[0][0][element] * beta, -pairs[1][0][element] * beta};
        }
        shared_sync();
        return dot;
    }

    static CW_DEVICE void bring(const Gradient& in, Operands& tiles, const Place& place, const Piece& piece, int first_value, const bool (&has_state)[2]) {
        using SignalFeed = typename Unit::template Feed<tokens, ValueSlab, threads>;
        using StateFeed = typename Unit::template Feed<ValueSlab, keys, threads, true>;
        typename SignalFeed::Shared for_signals;
        typename StateFeed::Shared for_states;
        SignalFeed signal_feeds[signals] = {SignalFeed(for_signals), SignalFeed(for_signals), SignalFeed(for_signals)};
        StateFeed state_feeds[2] = {StateFeed(for_states), StateFeed(for_states)};
        const auto signal = [&](int index) CW_INLINE_LAMBDA { return typename Unit::Source{index == dout ? in.dout : index == dv ? in.dv : in.written}; };
        const auto state = [&](int index) CW_INLINE_LAMBDA { return typename Unit::Source{(index == 0 ? in.states : in.dstates).states}; };
        const Window window{place.row, place.head, place.first_token + piece.begin, first_value, piece.size};
        const auto state_window = [&](int index) CW_INLINE_LAMBDA {
            return Window{place.interval, place.head, first_value, place.first_key, has_state[index] ? in.states.states.first.rows - first_value : 0};
        };
        CW_UNROLL
        for (int index = 0; index < signals; ++index) signal_feeds[index].send(tiles.signals[index], signal(index), window);
        CW_UNROLL
        for (int index = 0; index < 2; ++index) state_feeds[index].send(tiles.states[index], state(index), state_window(index));
        CW_UNROLL
        for (int index = 0; index < signals; ++index) signal_feeds[index].land(tiles.signals[index], signal(index), window);
        CW_UNROLL
        for (int index = 0; index < 2; ++index) state_feeds[index].land_across(tiles.states[index], state(index), state_window(index));
        Unit::settle();
        shared_sync();
    }

    static CW_DEVICE float channel_dot(Operands& tiles) {
        const auto at = [&](int which, int value) CW_INLINE_LAMBDA {
            return to_float(*(Fragment::reads_transposed ? tiles.states[which].at(value, thread_index()) : tiles.states[which].at(thread_index(), value)));
        };
        float sum = 0;
        CW_NO_UNROLL
        for (int first = 0; first < ValueSlab; first += fragment_size) {
            CW_UNROLL
            for (int value = 0; value < fragment_size; ++value) sum += at(0, first + value) * at(1, first + value);
        }
        return sum;
    }

    // One thread's key channel. Its column of the products becomes that of dq, of dk, and of the log decays' gradient.
    class Channel {
      public:
        CW_DEVICE Channel(const Gradient& in, SharedStorage& shared, const Place& place, const Piece& piece)
            : in_(in), shared_(shared), place_(place), piece_(piece), key_(place.first_key + thread_index()) {}

        CW_DEVICE void differentiate(float dot, Vector<float, 2>& totals) {
            const bool exists = key_ < in_.key_size;
            HeadGate head = HeadGate::of(in_.gating, place_.head, true);
            if (in_.gating.bias.present() && exists) head.bias = in_.gating.bias.read(place_.head, key_);
            Column decays = column_of(in_.gating.gate, place_.head);
            q_ = column_of(in_.q, place_.group);
            k_ = column_of(in_.k, place_.group);
            head.to_decays(in_.gating, decays);
            uint32_t forgets = 0;
            CW_UNROLL
            for (int token = 0; token < tokens; ++token) {
                decays[token] = token < piece_.size ? decays[token] : 1;
                forgets |= decays[token] == 0 ? 1U << token : 0;
                q_[token] *= shared_.norms[0][token] * in_.scale;
                k_[token] *= shared_.norms[1][token];
            }
            pair_with_states(decays, dot);
            pair_within(decays);
            if (exists && (in_.dgate.present() || in_.gating.rates.present())) write_gates(head, forgets, totals);
        }

        // By the whole block. A norm's gradient has no part along its input.
        CW_DEVICE void project() {
            constexpr int row_threads = 4;
            const int thread = thread_index();
            CW_NO_UNROLL
            for (int side = 0; side < 2; ++side) {
                CW_UNROLL
                for (int token = 0; token < tokens && thread < keys; ++token) own(dgate, token) = own(side, token) * (side == 0 ? q_[token] : k_[token]);
                shared_sync();
                if (thread < tokens * row_threads) {
                    const float* row = shared_.products.by_state[dgate][thread / row_threads];
                    float sum = 0;
                    CW_UNROLL
                    for (int first = 0; first < keys; first += 4 * row_threads) {
                        const auto quad = load<Vector<float, 4>>(row + first + thread % row_threads * 4);
                        sum += (quad[0] + quad[1]) + (quad[2] + quad[3]);
                    }
                    sum = lane_sum<row_threads>(sum);
                    if (thread % row_threads == 0) shared_.along[side][thread / row_threads] = sum;
                }
                shared_sync();
            }
            const float unscale = in_.scale != 0 ? 1 / in_.scale : 0;
            CW_UNROLL
            for (int token = 0; token < tokens && thread < keys; ++token) {
                own(dq, token) -= (shared_.along[0][token] * unscale) * (q_[token] * unscale);
                own(dk, token) -= shared_.along[1][token] * k_[token];
            }
        }

        CW_DEVICE void write() {
            if (key_ >= in_.sides[0].out.first.columns) return; // partial sums are padded
            CW_NO_UNROLL
            for (int index = 0; index < 2; ++index) {
                const Side& side = in_.sides[index];
                Matrix out = place_.rows_of(side.out, place_.group, piece_.begin, piece_.size);
                out.data += (place_.head - place_.group * in_.group_heads) * side.share_bytes;
                Column column;
                CW_UNROLL
                for (int token = 0; token < tokens; ++token) column[token] = own(index, token) * shared_.norms[index][token] * (index == 0 ? in_.scale : 1);
                out.floats_at(0, key_).scatter(out.row_bytes / float_bytes(out.dtype), piece_.size, column);
            }
        }

      private:
        enum Result : uint8_t { dq, dk, dgate };

        CW_DEVICE float& own(int plane, int token) { return shared_.products.by_state[plane][token][thread_index()]; }

        [[nodiscard]] CW_DEVICE Column column_of(const View& view, int head) const {
            const Matrix matrix = place_.rows_of(view, head, piece_.begin, piece_.size);
            if (key_ >= in_.key_size) return {};
            return matrix.floats_at(0, key_).gather<tokens>(matrix.row_bytes / float_bytes(matrix.dtype), piece_.size);
        }

        // A gate lies between the state that enters and the tokens from its own on, between the tokens before it and
        // the state that leaves, and between the two states.
        CW_DEVICE void pair_with_states(const Column& decays, float dot) {
            Column read, kept;
            float entering = 1, leaving = 1;
            CW_UNROLL
            for (int token = 0; token < tokens; ++token) {
                entering *= decays[token];
                read[token] = q_[token] * (own(dq, token) *= entering) + k_[token] * (own(dk, token) *= entering);
            }
            float later = entering * dot;
            CW_UNROLL
            for (int token = tokens - 1; token >= 0; --token) {
                const float gradient = own(written, token) * leaving;
                leaving *= decays[token];
                own(dk, token) += gradient;
                kept[token] = k_[token] * gradient;
                read[token] = later += read[token];
            }
            float earlier = 0;
            CW_UNROLL
            for (int token = 0; token < tokens; ++token) {
                own(dgate, token) = read[token] + earlier;
                earlier += kept[token];
            }
        }

        // The pairs that span a gate are those whose earlier token is before it, less those whose later one is.
        CW_DEVICE void pair_within(const Column& decays) {
            Column as_earlier{};
            float ended = 0;
            CW_UNROLL
            for (int later = 0; later < tokens; ++later) {
                const auto& pairs = shared_.products.pairs[later];
                float decay = decays[later], by_query = 0, by_key = 0;
                CW_UNROLL
                for (int earlier = later - 1; earlier >= 0; --earlier) {
                    const float key = k_[earlier] * decay;
                    by_query += pairs[earlier][0] * key;
                    by_key += pairs[earlier][1] * key;
                    as_earlier[earlier] += (pairs[earlier][0] * q_[later] + pairs[earlier][1] * k_[later]) * decay;
                    decay *= decays[earlier];
                }
                own(dq, later) += by_query + pairs[later][0] * k_[later];
                own(dk, later) += by_key + pairs[later][0] * q_[later];
                own(dgate, later) -= ended;
                ended += q_[later] * by_query + k_[later] * by_key;
                schedule_fence(); // or AMD's compiler reads far ahead, and spills
            }
            float begun = 0;
            CW_UNROLL
            for (int token = 0; token < tokens; ++token) {
                own(dk, token) += as_earlier[token];
                own(dgate, token) += begun;
                begun += k_[token] * as_earlier[token];
            }
        }

        CW_DEVICE void write_gates(const HeadGate& head, uint32_t forgets, Vector<float, 2>& totals) {
            constexpr int together = 8;
            const Matrix gates = place_.rows_of(in_.gating.gate, place_.head, piece_.begin, piece_.size);
            const Matrix out = place_.rows_of(in_.dgate, place_.head, piece_.begin, piece_.size);
            CW_NO_UNROLL
            for (int first = 0; first < piece_.size; first += together) {
                const int count = piece_.size - first;
                Vector<float, together> values{};
                if (in_.gating.form != GateForm::log_decay) values = gates.floats_at(first, key_).gather<together>(gates.row_bytes / float_bytes(gates.dtype), count);
                CW_UNROLL
                for (int index = 0; index < together; ++index) {
                    const TokenGate gate = head.decay_gate(in_.gating, values[index]);
                    const bool counts = index < count && (forgets >> (first + index) & 1) == 0;
                    values[index] = counts ? own(dgate, first + index) * gate.slope : 0;
                    totals[0] += counts ? own(dgate, first + index) * gate.rate_slope : 0;
                    totals[1] += values[index];
                }
                if (out.present()) out.floats_at(first, key_).scatter(out.row_bytes / float_bytes(out.dtype), count, values);
            }
        }

        const Gradient& in_;
        SharedStorage& shared_;
        const Place& place_;
        const Piece& piece_;
        int key_;
        Column q_{}, k_{}; // normalised, and q scaled
    };
};

} // namespace cw::recurrent
