// KDA's gradients of q, k and the gate. A block takes one interval of one head, and a slab of its keys.
//
// The matrix units sum over the values: each signal against the states, and against the other tokens. What is left has
// a decay for each channel and pair of tokens, so a thread takes one channel through all the pairs, in f32. It
// multiplies the decays up token by token, so that none is ever divided by.
#pragma once

#include "ops/recurrent/gates.hpp"
#include "ops/recurrent/gradient/gradient.hpp"
#include "ops/recurrent/runs.hpp"
#include "ops/recurrent/scaling.hpp"
#include "platform/device/prefetch.hpp"
#include "platform/host/launch.hpp"
#include "tile/reread.hpp"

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
    static constexpr int resident_blocks = all_have<Arch, feature::wgmma>        ? 3
                                           : all_have<Arch, feature::async_copy> ? 2
                                                                                 : 1;
    static constexpr unsigned promises =
        sizeof(typename Unit::Element) == 2 ? promise::no_spills | promise::matrix_instructions : 0;

    // The first two are read against the state, and the last against its gradient.
    enum Signal : uint8_t { dout, dv, written, signals };

    struct Operands {
        typename Unit::template Tile<tokens, ValueSlab> signals[3];
        typename Unit::template Across<ValueSlab, keys> states[2];
    };

    struct Products {
        alignas(chunk_bytes) float by_state[signals][tokens][keys + 4];
        // [token][how far back]: dout, and minus dv, times what the earlier token wrote. Before the first token, 0.
        alignas(chunk_bytes) Vector<float, 2> pairs[tokens][tokens];
    };

    struct Place : Stretch {
        int interval, head, group, first_key;
    };

    struct SharedStorage {
        union {
            Operands operands;
            Products products;
        };
        alignas(chunk_bytes) float betas[tokens];
        alignas(chunk_bytes) float norms[2][tokens]; // of q and k; 0 past the piece's end
        float scales[signals];                       // in f16: the largest of the piece's, for dv and what was written
        Place place;
    };

    static void launch(const Queue& queue, const Gradient& in) {
        cw::launch<ChannelGradientKernel>(queue, {int64_t{in.key_slabs} * in.heads * in.states.intervals.count}, in);
    }

    static CW_DEVICE void run(const Gradient& in, SharedStorage& shared, int64_t block) {
        const uint32_t item = static_cast<uint32_t>(block) / in.key_slabs;
        const auto interval = static_cast<int>(item / in.heads);
        const auto head = static_cast<int>(item % in.heads);
        const Place own{Stretch::of(in.sequences, in.states.intervals, interval), interval, head, head / in.group_heads,
                        static_cast<int>(static_cast<uint32_t>(block) % in.key_slabs) * keys};
        const Place& place = kept_for_block<Arch>(own, shared.place);
        Vector<float, 2> totals{}; // of the rate's gradient, and the bias's
        for_each_piece<Arch::wave_size, tokens>(in, place, [&](const Piece& piece) CW_INLINE_LAMBDA {
            prefetch_inputs(in, place, piece);
            const float dot = multiply(reread_in_loop<Arch>(in), shared, place, piece);
            if (thread_index() < keys)
                Channel(reread_in_loop<Arch>(in), shared, place, piece).differentiate(dot, totals);
            shared_sync();
            write_rows(reread_in_loop<Arch>(in), shared, place, piece);
        });
        if (const int key = place.first_key + thread_index(); thread_index() < keys && key < in.key_size) {
            const int64_t index = (int64_t{place.interval} * in.heads + place.head) * in.key_size + key;
            in.rate_terms[index] = totals[0];
            in.bias_terms[index] = totals[1];
        }
    }

  private:
    // The channels' threads read these a token at a time.
    static CW_DEVICE void prefetch_inputs(const Gradient& in, const Place& place, const Piece& piece) {
        const int token = thread_index() % tokens, column = thread_index() / tokens * 32;
        if (token >= piece.size || column >= smaller(in.key_size - place.first_key, keys)) return;
        const auto fetch = [&](const View& view, int head) CW_INLINE_LAMBDA {
            prefetch(place.rows_of(view, head, piece.begin, piece.size).at(token, place.first_key + column));
        };
        fetch(in.gating.gate, place.head);
        fetch(in.q, place.group);
        fetch(in.k, place.group);
    }

    static CW_DEVICE void set_token_factors(const Gradient& in, SharedStorage& shared, const Place& place,
                                            const Piece& piece) {
        const int token = thread_index();
        if (token >= tokens) return;
        const bool inside = token < piece.size;
        const PendingFloat beta(place.rows_of(in.gating.beta, place.head, piece.begin, piece.size).floats_at(token),
                                inside);
        Vector<float, 2> norms{1, 1};
        if (in.normalizes && inside)
            norms = in.norms[place.group * in.tokens() + place.token_at(in, piece.begin + token)];
        shared.betas[token] = inside ? beta_of(in.gating, beta.value(in.gating.beta.first.dtype)) : 0;
        CW_UNROLL
        for (int side = 0; side < 2; ++side) shared.norms[side][token] = inside ? norms[side] : 0;
    }

    static CW_DEVICE const float* scales_of(const Gradient& in, const Place& place, const Piece& piece, int signal,
                                            int first_value) {
        return (signal == dv ? in.dv : in.written).scales_of(in, first_value / slab_lines, place.head) +
               place.token_at(in, piece.begin);
    }

    static CW_DEVICE void find_scales(const Gradient& in, SharedStorage& shared, const Place& place,
                                      const Piece& piece) {
        const int thread = opaque(thread_index());
        if (thread >= 2 * tokens) return;
        const int signal = dv + thread / tokens, token = thread % tokens;
        float largest = 0;
        CW_NO_UNROLL
        for (int first_value = 0; first_value < in.value_size && token < piece.size; first_value += slab_lines)
            largest = fmaxf(largest, scales_of(in, place, piece, signal, first_value)[token]);
        largest = lane_reduce<tokens>(largest, [](float first, float second) { return fmaxf(first, second); });
        if (token == 0) shared.scales[signal] = largest;
    }

    // The sums run over all the slabs, so each token's is brought to the one scale.
    static CW_DEVICE void align_scales(const Gradient& in, SharedStorage& shared, const Place& place,
                                       const Piece& piece, int first_value) {
        using Four = Vector<typename Unit::Element, 4>;
        constexpr int row_threads = threads / (2 * tokens);
        const int thread = opaque(thread_index());
        const int signal = dv + thread / row_threads / tokens, token = thread / row_threads % tokens;
        const float ratio =
            token < piece.size ? scales_of(in, place, piece, signal, first_value)[token] / shared.scales[signal] : 1;
        CW_NO_UNROLL
        for (int value = thread % row_threads * 4; value < ValueSlab && ratio != 1; value += row_threads * 4) {
            auto* const address = shared.operands.signals[signal].at(token, value);
            auto values = to_floats(load<Four>(address));
            CW_UNROLL
            for (float& each : values.values) each *= ratio;
            store(address, from_floats<typename Unit::Element>(values));
        }
        shared_sync();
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
        if constexpr (is_narrow<Unit>) find_scales(in, shared, place, piece);
        CW_NO_UNROLL
        for (int first_value = 0; first_value < in.value_size; first_value += ValueSlab) {
            float undoing[2] = {1, 1};
            CW_UNROLL
            for (int which = 0; which < 2 && is_narrow<Unit>; ++which) {
                const int64_t index =
                    (int64_t{place.interval} * in.heads + place.head) * divide_up(in.value_size, slab_lines) +
                    first_value / slab_lines;
                if (has_state[which]) undoing[which] = (which == 0 ? in.states : in.dstates).scales[index];
            }
            bring(in, shared.operands, place, piece, first_value, has_state);
            if constexpr (is_narrow<Unit>) align_scales(in, shared, place, piece, first_value);
            // Not a loop, which CUDA 12.4 leaves rolled, with the sums in memory.
            const auto multiply_signal = [&](int signal) CW_INLINE_LAMBDA {
                typename Unit::Own own[steps];
                CW_UNROLL
                for (int step = 0; step < steps; ++step)
                    own[step] = Fragment::read_own(shared.operands.signals[signal], first_own, step * fragment_size);
                const auto operand = [&](int step) CW_INLINE_LAMBDA { return own[step]; };
                rescale<Unit>(by_state[signal], 1 / undoing[signal / 2]);
                Unit::template start_across<steps, true>(by_state[signal], operand, shared.operands.states[signal / 2],
                                                         half * keys / 2);
                rescale<Unit>(by_state[signal], undoing[signal / 2]);
                if (signal != written)
                    Unit::template start_along<steps, true>(pairs[signal % 2], operand,
                                                            shared.operands.signals[written], half * fragment_size);
            };
            multiply_signal(dout);
            multiply_signal(dv);
            multiply_signal(written);
            if (thread_index() < keys) dot += channel_dot(shared.operands) * undoing[0] * undoing[1];
            shared_sync();
        }
        if (in.value_size == 0) shared_sync();

        const int lane = lane_of<Fragment>();
        const float dv_scale = is_narrow<Unit> ? shared.scales[dv] : 1,
                    written_scale = is_narrow<Unit> ? shared.scales[written] : 1;
        CW_UNROLL
        for (int element = 0; element < Fragment::per_lane; ++element) {
            const int own = first_own + Fragment::own(lane, element), other = Fragment::other(lane, element);
            const float factors[signals] = {1, -dv_scale, shared.betas[own] * written_scale};
            CW_UNROLL
            for (int index = 0; index < signals * columns; ++index) {
                const int signal = index / columns, column = index % columns;
                shared.products.by_state[signal][own][half * keys / 2 + column * fragment_size + other] =
                    by_state[signal][column][element] * factors[signal];
            }
            const float beta = shared.betas[half * fragment_size + other] * written_scale;
            const int distance = own - half * fragment_size - other;
            shared.products.pairs[own][distance & (tokens - 1)] =
                distance >= 0 ? Vector<float, 2>{pairs[0][0][element] * beta, -pairs[1][0][element] * dv_scale * beta}
                              : Vector<float, 2>{};
        }
        shared_sync();
        return dot;
    }

    static CW_DEVICE void bring(const Gradient& in, Operands& tiles, const Place& place, const Piece& piece,
                                int first_value, const bool (&has_state)[2]) {
        using SignalFeed = typename Unit::template Feed<tokens, ValueSlab, threads>;
        using StateFeed = typename Unit::template Feed<ValueSlab, keys, threads, true>;
        typename SignalFeed::Shared for_signals;
        typename StateFeed::Shared for_states;
        SignalFeed signal_feeds[signals] = {SignalFeed(for_signals), SignalFeed(for_signals), SignalFeed(for_signals)};
        StateFeed state_feeds[2] = {StateFeed(for_states), StateFeed(for_states)};
        const auto signal = [&](int index) CW_INLINE_LAMBDA {
            return typename Unit::Source{index == dout ? in.dout : index == dv ? in.dv.values : in.written.values};
        };
        const auto state = [&](int index) CW_INLINE_LAMBDA {
            return typename Unit::Source{(index == 0 ? in.states : in.dstates).states};
        };
        const Window window{place.row, place.head, place.first_token + piece.begin, first_value, piece.size};
        const auto state_window = [&](int index) CW_INLINE_LAMBDA {
            return Window{place.interval, place.head, first_value, place.first_key,
                          has_state[index] ? in.states.states.first.rows - first_value : 0};
        };
        CW_UNROLL
        for (int index = 0; index < signals; ++index)
            signal_feeds[index].send(tiles.signals[index], signal(index), window);
        CW_UNROLL
        for (int index = 0; index < 2; ++index)
            state_feeds[index].send(tiles.states[index], state(index), state_window(index));
        CW_UNROLL
        for (int index = 0; index < signals; ++index)
            signal_feeds[index].land(tiles.signals[index], signal(index), window);
        CW_UNROLL
        for (int index = 0; index < 2; ++index)
            state_feeds[index].land_across(tiles.states[index], state(index), state_window(index));
        Unit::settle();
        shared_sync();
    }

    static CW_DEVICE float channel_dot(Operands& tiles) {
        const auto at = [&](int which, int value) CW_INLINE_LAMBDA {
            return to_float(*(Fragment::reads_transposed ? tiles.states[which].at(value, thread_index())
                                                         : tiles.states[which].at(thread_index(), value)));
        };
        float sum = 0;
        CW_NO_UNROLL
        for (int first = 0; first < ValueSlab; first += fragment_size) {
            CW_UNROLL
            for (int value = 0; value < fragment_size; ++value) sum += at(0, first + value) * at(1, first + value);
        }
        return sum;
    }

    // One thread's key channel. Its loops are rolled: unrolled they are twice the instruction cache.
    class Channel {
      public:
        CW_DEVICE Channel(const Gradient& in, SharedStorage& shared, const Place& place, const Piece& piece)
            : in_(in), shared_(shared), place_(place), piece_(piece), key_(place.first_key + thread_index()),
              size_(key_ < in.key_size ? piece.size : 0), head_(HeadGate::of(in.gating, place.head, true)) {
            if (in.gating.bias.present() && size_ > 0) head_.bias = in.gating.bias.read(place.head, key_);
        }

        CW_DEVICE void differentiate(float dot, Vector<float, 2>& totals) { finish(take_pairs(dot), totals); }

      private:
        // What the planes of the products come to hold.
        enum Plane : uint8_t { dq, dk, as_earlier };

        CW_DEVICE float& own(int plane, int token) { return shared_.products.by_state[plane][token][thread_index()]; }

        // Calls `visit(token, q, k, gate)` with q and k normalised, while the next token's are on their way.
        template <class Visit>
        CW_DEVICE void for_each_token(int count, const Visit& visit) {
            const auto column_of = [&](const View& view, int head) CW_INLINE_LAMBDA {
                return place_.rows_of(view, head, piece_.begin, 0).from(0, key_);
            };
            Matrix q = column_of(in_.q, place_.group), k = column_of(in_.k, place_.group),
                   gate = column_of(in_.gating.gate, place_.head);
            if constexpr (sizeof(typename Unit::Element) == 2) q.dtype = k.dtype = is_narrow<Unit> ? CW_F16 : CW_BF16;
            const auto fetch = [&](Matrix& column, int token) CW_INLINE_LAMBDA {
                const PendingFloat value(column.floats_at(0), token < size_);
                column.data += column.row_bytes;
                return value;
            };
            // Each width of gate has a register of its own: on NVIDIA even a load that is predicated off waits for an
            // earlier one to its register.
            const bool is_wide = gate.dtype == CW_F32;
            PendingFloat next[2];
            uint32_t wide = 0, narrow = 0;
            const auto fetch_all = [&](int token) CW_INLINE_LAMBDA {
                next[0] = fetch(q, token);
                next[1] = fetch(k, token);
                wide = is_wide && token < size_ ? load<uint32_t>(gate.data) : 0;
                narrow = !is_wide && token < size_ ? load<uint16_t>(gate.data) : 0;
                gate.data += gate.row_bytes;
            };
            fetch_all(0);
            CW_NO_UNROLL
            for (int token = 0; token < count; ++token) {
                const float query = next[0].value(q.dtype) * shared_.norms[0][token] * in_.scale;
                const float key = next[1].value(k.dtype) * shared_.norms[1][token];
                const float raw = PendingFloat(wide | narrow).value(gate.dtype);
                fetch_all(token + 1);
                visit(token, query, key, head_.decay_gate(in_.gating, raw));
            }
        }

        // Leaves each token's gradients as the later of its pairs in dq and dk, and k's as the earlier in the third
        // plane. Returns the first log decay's gradient: that of the pairs with the state that enters.
        CW_DEVICE float take_pairs(float dot) {
            constexpr int together = 4;
            // By how far back a token lies: the decay since it, its key times that, and its gradient so far. Each moves
            // along by being written to the next register.
            Vector<float, tokens> decays{}, keys_since{}, gradients{};
            float entering = 1, spanning = 0;
            for_each_token(tokens, [&](int token, float query, float key, const TokenGate& gate) CW_INLINE_LAMBDA {
                const float decay = token < size_ ? fast_exp2(gate.exponent) : 1;
                float by_query = 0, by_key = 0;
                CW_UNROLL
                for (int first = tokens - together; first >= 0; first -= together) {
                    if (first > token) continue;
                    const auto pairs = load<Vector<Vector<float, 2>, together>>(&shared_.products.pairs[token][first]);
                    CW_UNROLL
                    for (int back = first + together - 1; back >= larger(first, 1); --back) {
                        const Vector<float, 2>& pair = pairs[back - first];
                        decays[back] = decays[back - 1] * decay;
                        keys_since[back] = keys_since[back - 1] * decay;
                        gradients[back] = gradients[back - 1] + (pair[0] * query + pair[1] * key) * decays[back];
                        by_query += pair[0] * keys_since[back];
                        by_key += pair[1] * keys_since[back];
                    }
                }
                decays[0] = 1;
                keys_since[0] = key;
                entering *= decay;
                const float query_state = own(dq, token) * entering, key_state = own(dk, token) * entering;
                spanning += query * query_state + key * key_state;
                own(dq, token) = query_state + by_query;
                own(dk, token) = key_state + by_key;
            });
            CW_UNROLL
            for (int back = 0; back < tokens; ++back) {
                float& gradient = own(as_earlier, tokens - 1 - back);
                gradient = gradient * decays[back] + gradients[back];
            }
            return spanning + entering * dot;
        }

        // From one gate to the next, a token's pairs with those before it stop spanning the gate, and those after it
        // start.
        CW_DEVICE void finish(float spanning, Vector<float, 2>& totals) {
            Matrix out = place_.rows_of(in_.dgate, place_.head, piece_.begin, 0).from(0, key_);
            for_each_token(piece_.size, [&](int token, float query, float key, const TokenGate& gate) CW_INLINE_LAMBDA {
                const bool counts = token < size_ && !gate.forgets_all();
                const float gradient = counts ? spanning * gate.slope : 0;
                totals[0] += counts ? spanning * gate.rate_slope : 0;
                totals[1] += gradient;
                if (out.present() && token < size_) out.write(0, 0, gradient);
                out.data += out.row_bytes;
                const float by_query = own(dq, token), by_key = own(dk, token), earlier = own(as_earlier, token);
                const float own_pair = shared_.products.pairs[token][0][0];
                spanning += key * (earlier - by_key) - query * by_query;
                own(dq, token) = by_query + own_pair * key;
                own(dk, token) = by_key + earlier + own_pair * query;
            });
        }

        const Gradient& in_;
        SharedStorage& shared_;
        const Place& place_;
        const Piece& piece_;
        int key_;
        int size_; // of the piece, or 0 past the last key
        HeadGate head_;
    };

    static CW_DEVICE void write_rows(const Gradient& in, SharedStorage& shared, const Place& place,
                                     const Piece& piece) {
        constexpr int row_threads = keys / run_length;
        const int column = thread_index() % row_threads * run_length;
        CW_NO_UNROLL
        for (int side = 0; side < 2; ++side) {
            const Matrix input = place.rows_of(side == 0 ? in.q : in.k, place.group, piece.begin, piece.size);
            Matrix out =
                place.rows_of(in.sides[side].out, place.group, piece.begin, piece.size).from(0, place.first_key);
            out.data += (place.head - place.group * in.group_heads) * in.sides[side].share_bytes;
            CW_NO_UNROLL
            for (int token = thread_index() / row_threads; token < tokens; token += threads / row_threads) {
                Run run = load<Run>(&shared.products.by_state[side][token][column]);
                const float norm = shared.norms[side][token];
                if (in.normalizes && !in.has_partials)
                    remove_part_along<row_threads>(run, read_run(input, token, column), norm);
                CW_UNROLL
                for (int index = 0; index < run_length; ++index) run[index] *= norm * (side == 0 ? in.scale : 1);
                write_run(out, token, column, run);
            }
        }
    }
};

} // namespace cw::recurrent
