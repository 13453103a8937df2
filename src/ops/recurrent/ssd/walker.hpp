// SSD through one chunk. With S the state and the tokens as columns:
//
//   weights[j][i] = (k[j] . q[i]) step[j] decay(j, i), for j <= i
//   out           = entering (S q') + v weights
//   S             = decay S + (leaving step v) k
//
// The waves share the weights, and each then needs only its own rows of S and v.
#pragma once

#include "ops/recurrent/walk/chunk_parts.hpp"

namespace cw::recurrent {

// Without `Reads` it only carries the state along.
template <class Unit, class Shape, bool Reads>
class SsdWalker : public ChunkWalker<Unit, Shape> {
    using Base = ChunkWalker<Unit, Shape>;
    using Base::fragments;
    using typename Base::Fragment;
    using typename Base::Sums;
    using Gates = ChunkGates<Unit, Shape::chunk>;
    using KeyFeed = typename Base::template KeyFeed<true>;
    using QueryFeed = typename Base::template KeyFeed<false>;
    // Whether the next chunk waits in registers. Beside the largest state, a wave of 32 lanes has none for it.
    static constexpr bool holds_next = !Unit::sends_to_tiles && Shape::size / Base::wave_size <= 4;
    static constexpr bool keys_go_early = holds_next || Shape::key_stages > 1;
    // Whether the registers hold the operands of the last two products at once.
    static constexpr bool overlaps = Shape::resident * Shape::size <= 256 && !is_narrow<Unit>;

    struct ReadingTiles {
        typename Base::KeyTile queries;
        typename Base::PairTile weights;
        typename Base::ValueTile results;
    };

  public:
    // Beside the largest state, f16's scales push ten of a warpgroup's registers out, once in a chunk. The instance on
    // mma.sync spills nothing there, but is much slower.
    static constexpr bool may_spill = Unit::sends_to_tiles && is_narrow<Unit> && Reads && Shape::size > 128;
    static constexpr unsigned promises = may_spill ? promise::matrix_instructions : Base::promises;

    using typename Base::Sources;
    using typename Base::State;

    struct Shared {
        typename Base::KeysAcross keys[Shape::key_stages];
        typename Base::ValueTile values;
        std::conditional_t<Reads, ReadingTiles, NoTile> reading;
        Gates gates[2];
        typename State::Shared state, weight_peaks;
        float result_scales[walk_waves]; // among the tiles it would be padded, and three blocks would no longer fit
        typename Base::ValueFeed::Shared value_feed, key_feed, query_feed;
    };

    CW_DEVICE SsdWalker(const Walk& walk, const Sources& sources, Shared& shared, const Job& job)
        : walk_(walk), sources_(sources), shared_(shared), job_(job), value_feed_(shared.value_feed),
          key_feed_(shared.key_feed), query_feed_(shared.query_feed), head_(HeadGate::of(walk.gating, job.head)) {
        if constexpr (all_have<typename Unit::Arch, feature::wmma>) { // whose lanes have no two registers to spare
            for (float* constant : {&head_.rate, &head_.bias})
                *constant = bit_cast<float>(wave_uniform(bit_cast<int>(*constant)));
        }
        CW_UNROLL
        for (int slot = 0; slot < Fragment::lines; ++slot) {
            const int value = job.first_line() + State::first_line() + own_line<Fragment>(slot);
            skip_[slot] = Reads && walk.skip.present() && value < walk.value_size ? walk.skip.read(job.head, value) : 0;
        }
    }

    CW_DEVICE void start(const Piece& piece) {
        send_keys(piece, 0);
        send_rest(piece);
        Gates::fetch(lanes_, walk_, job_, piece, false);
        shared_.gates[0].fill(lanes_, head_, walk_, false);
    }

    CW_DEVICE float advance(State& state, const Piece& piece, const Piece& next) {
        const Gates& gates = shared_.gates[turn_];
        auto& keys = shared_.keys[turn_ % Shape::key_stages];
        turn_ ^= 1;
        key_feed_.land_across(keys, sources_.k, Base::key_window(job_, piece));
        value_feed_.land(shared_.values, sources_.input, Base::value_window(job_, piece));
        if constexpr (Reads) query_feed_.land(shared_.reading.queries, sources_.q, Base::key_window(job_, piece));
        Unit::settle();
        shared_sync();

        if (keys_go_early) send_keys(next, turn_);
        if (holds_next) send_rest(next);
        Gates::fetch(lanes_, walk_, job_, next, false);
        Sums out[fragments];
        Scale weight_scale;
        if constexpr (Reads) {
            weight_scale = make_weights(keys, gates);
            read_state(out, state);
            CW_UNROLL
            for (int index = 0; index < fragments; ++index) {
                out[index] = times<Unit>(out[index], by_other<Fragment>(gates.entering + index * fragment_size));
            }
            rescale<Unit>(out, state.scale.down * weight_scale.up);
        }
        Packed<Fragment> values[fragments];
        Base::read_values(values, shared_.values);
        Unit::publish();
        shared_sync(); // the weights are there, and the values and queries are free
        if (Unit::sends_to_tiles) send_rest(next);

        if constexpr (Reads) {
            Unit::template start_across<fragments, true>(
                out, [&](int step) CW_INLINE_LAMBDA { return operand_of<Fragment>(values[step]); },
                shared_.reading.weights);
        }
        const auto finish_results = [&]<int Pending>() CW_INLINE_LAMBDA {
            Unit::template await<Pending>(out);
            put_results(out, values, gates, weight_scale);
            written_ = piece;
        };
        if constexpr (Reads && !overlaps) {
            finish_results.template operator()<0>();
            wave_sync(); // keeps the update's reads below the results
        }
        const float decay = gates.decay;
        update(state, values, keys, gates, decay);
        if constexpr (Reads && overlaps) finish_results.template operator()<1>();
        shared_.gates[turn_].fill(lanes_, head_, walk_, false);
        Unit::template await<0>(state.sums);

        if constexpr (Shape::key_stages == 1) shared_sync();
        if (!keys_go_early) send_keys(next, turn_);
        if (!Unit::sends_to_tiles && !holds_next) send_rest(next);
        return decay;
    }

    CW_DEVICE void finish() {
        if constexpr (Reads) {
            shared_sync();
            write_results();
        }
    }

  private:
    CW_DEVICE void send_keys(const Piece& piece, int turn) {
        if (piece.size > 0)
            key_feed_.send(shared_.keys[turn % Shape::key_stages], sources_.k, Base::key_window(job_, piece));
    }

    CW_DEVICE void send_rest(const Piece& piece) {
        if (piece.size == 0) return;
        value_feed_.send(shared_.values, sources_.input, Base::value_window(job_, piece));
        if constexpr (Reads) query_feed_.send(shared_.reading.queries, sources_.q, Base::key_window(job_, piece));
    }

    // The chunk before this one is written out behind the product.
    CW_DEVICE Scale make_weights(typename Base::KeysAcross& keys, const Gates& gates) {
        const int first_own = Base::first_own(), first_other = Base::first_other();
        Sums weights[Base::pair_columns];
        Unit::template start_scores<State::steps, true>(weights, keys, first_own, shared_.reading.queries, first_other);
        write_results();
        const auto own = gates.pairs.own(first_own, walk_.reverse, false);
        const auto steps = by_own<Fragment>(gates.write_steps + first_own);
        Unit::template await<0>(weights);
        CW_UNROLL
        for (int column = 0; column < Base::pair_columns; ++column) {
            const auto decays = gates.pairs.with(own, first_other + column * fragment_size);
            weights[column] = make_sums<Fragment>([&](int element) CW_INLINE_LAMBDA {
                return weights[column][element] * (decays[element] * steps[Fragment::slot(element)]);
            });
        }
        const Scale scale = team_scale<Unit>(weights, shared_.weight_peaks);
        CW_UNROLL
        for (int column = 0; column < Base::pair_columns && Base::has_pairs(); ++column) {
            Unit::put_across(shared_.reading.weights, first_own, first_other + column * fragment_size,
                             pack<Fragment>(times<Unit>(weights[column], scale.up)));
        }
        return scale;
    }

    // 128 keys at a time, as wgmma holds all the operands of a product.
    CW_DEVICE void read_state(Sums (&out)[fragments], const State& state) {
        constexpr int steps = 8;
        const auto read = [&]<int First>() CW_INLINE_LAMBDA {
            Unit::template start_along<steps, (First > 0), First>(
                out, [&](int step) CW_INLINE_LAMBDA { return state.operand(First + step); }, shared_.reading.queries);
            Unit::template await<0>(out);
        };
        read.template operator()<0>();
        if constexpr (State::steps > steps) read.template operator()<steps>();
    }

    CW_DEVICE void update(State& state, const Packed<Fragment> (&values)[fragments], typename Base::KeysAcross& keys,
                          const Gates& gates, float decay) {
        Sums written[fragments];
        CW_UNROLL
        for (int index = 0; index < fragments; ++index) {
            written[index] = times<Unit>(bit_cast<Sums>(to_floats(values[index])),
                                         by_other<Fragment>(gates.leaving + index * fragment_size));
        }
        state.decay(decay);
        start_adding<Unit, true>(state.sums, written, keys);
    }

    CW_DEVICE void put_results(Sums (&out)[fragments], const Packed<Fragment> (&values)[fragments], const Gates& gates,
                               const Scale& scale) {
        CW_UNROLL
        for (int index = 0; index < fragments; ++index) {
            const auto steps = by_other<Fragment>(gates.read_steps + index * fragment_size);
            const auto inputs = to_floats(values[index]);
            out[index] = make_sums<Fragment>([&](int element) CW_INLINE_LAMBDA {
                return out[index][element] * scale.down * steps[element] +
                       skip_[Fragment::slot(element)] * inputs[element];
            });
            if constexpr (!is_narrow<Unit>) Base::put_values(shared_.reading.results, index, out[index]);
        }
        if constexpr (is_narrow<Unit>) {
            // A result may fit in f16 only once it is gated.
            const Scale kept = walk_.z.present() ? wave_scale<Unit>(out) : Scale{};
            if (lane_of<Fragment>() == 0) shared_.result_scales[wave_index<Base::wave_size>()] = kept.down;
            CW_UNROLL
            for (int index = 0; index < fragments; ++index)
                Base::put_values(shared_.reading.results, index, times<Unit>(out[index], kept.up));
        }
    }

    CW_DEVICE void write_results() {
        Base::Output::write(shared_.reading.results, walk_, job_, written_,
                            is_narrow<Unit> ? shared_.result_scales : nullptr);
    }

    const Walk& walk_;
    const Sources& sources_;
    Shared& shared_;
    const Job& job_;
    typename Base::ValueFeed value_feed_;
    KeyFeed key_feed_;
    QueryFeed query_feed_;
    HeadGate head_;
    typename Gates::Lanes lanes_;
    PerLine<Fragment> skip_;
    Piece written_{}; // whose results are in their tile
    unsigned turn_ = 0;
};

} // namespace cw::recurrent
