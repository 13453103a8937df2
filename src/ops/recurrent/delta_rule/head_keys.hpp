// The gated delta rule's keys and queries. A head has one decay, so they are multiplied as they are stored, and their
// norms and decays are factors of the products.
#pragma once

#include "ops/recurrent/delta_rule/solver.hpp"

namespace cw::recurrent {

template <class Unit, class Shape, Mode Kind>
class HeadKeys : ChunkWalker<Unit, Shape> {
    using Base = ChunkWalker<Unit, Shape>;
    using Base::fragments;
    using Base::pair_columns;
    using typename Base::Fragment;
    using typename Base::Sources;
    using typename Base::State;
    using typename Base::Sums;
    static constexpr bool reverse = Kind == Mode::reverse;
    // The wave with the fewest pairs has time for them.
    using Gates = ChunkGates<Unit, Shape::chunk, reverse && fragments == walk_waves ? 0 : walk_waves - 1>;
    static constexpr bool has_queries = Kind != Mode::errors;
    // In reverse the queries too are in use for a whole chunk.
    static constexpr int query_stages = reverse ? Shape::key_stages : Shape::system_stages;
    static constexpr bool keys_go_early = !Unit::sends_to_tiles || Shape::key_stages > 1;

    // A tile that is read both along and across, which on some chips takes two. With [[no_unique_address]] for the
    // second, nvcc 13.0 would lay the first out at twice its size.
    struct OneTile {
        typename Base::KeyTile along;

        CW_DEVICE auto& across() { return along; }
        template <class Feed>
        CW_DEVICE void land(Feed& feed, const typename Unit::Source& source, const Window& window) {
            feed.land(along, source, window);
        }
    };
    struct TwoTiles {
        typename Base::KeyTile along;
        typename Base::KeysAcross transposed;

        CW_DEVICE auto& across() { return transposed; }
        template <class Feed>
        CW_DEVICE void land(Feed& feed, const typename Unit::Source& source, const Window& window) {
            feed.land(along, source, window);
            feed.land_across(transposed, source, window);
        }
    };
    template <bool IsReadAcross>
    using BothWays = std::conditional_t<IsReadAcross && !Fragment::reads_transposed, TwoTiles, OneTile>;

  public:
    struct Shared {
        BothWays<true> keys[Shape::key_stages];
        std::conditional_t<has_queries, BothWays<reverse>, NoTile> queries[query_stages];
        ChunkSystem<Unit, Shape::chunk, Kind> systems[Shape::system_stages];
        Gates gates[Shape::system_stages];
        alignas(chunk_bytes) float key_norms[Shape::chunk];
        float query_norms[Shape::chunk];
        typename State::Shared weight_peaks;
        typename Base::ValueFeed::Shared key_feed, query_feed;
    };

    // While it prepares a chunk it fetches the next, to that one's stage.
    static constexpr int stages_ahead = 1;

    struct Stage {
        Shared& shared;
        unsigned index;

        CW_DEVICE auto& keys() const { return shared.keys[index]; }
        CW_DEVICE auto& queries() const { return shared.queries[query_stages > 1 ? index : 0]; }
        CW_DEVICE auto& system() const { return shared.systems[Shape::system_stages > 1 ? index : 0]; }

        // The state times the keys, and for the outputs times the queries.
        CW_DEVICE void start_reading(const State& state, Sums (&by_keys)[fragments],
                                     [[maybe_unused]] Sums (&by_queries)[fragments]) const {
            if constexpr (has_wide_operands<Fragment>) { // too wide to keep, so each serves both products at once
                CW_UNROLL
                for (int index = 0; index < fragments; ++index) by_keys[index] = by_queries[index] = Sums{};
                CW_UNROLL
                for (int step = 0; step < State::steps; ++step) {
                    const auto operand = state.operand(step);
                    CW_UNROLL
                    for (int index = 0; index < fragments; ++index) {
                        const auto other = [&](auto& tile) CW_INLINE_LAMBDA {
                            return Fragment::read_other(tile.along, index * fragment_size, step * fragment_size);
                        };
                        multiply_now<Fragment>(by_keys[index], operand, other(keys()));
                        if constexpr (Kind == Mode::outputs)
                            multiply_now<Fragment>(by_queries[index], operand, other(queries()));
                    }
                }
            } else {
                typename Unit::Own operands[State::steps];
                CW_UNROLL
                for (int step = 0; step < State::steps; ++step) operands[step] = state.operand(step);
                const auto operand = [&](int step) CW_INLINE_LAMBDA { return operands[step]; };
                Unit::template start_along<State::steps, false>(by_keys, operand, keys().along);
                if constexpr (Kind == Mode::outputs)
                    Unit::template start_along<State::steps, false>(by_queries, operand, queries().along);
            }
        }

        CW_DEVICE void decay(State& state) const { state.decay(system().decay); }

        CW_DEVICE void start_adding_keys(State& state, const Sums (&weights)[fragments]) const {
            start_adding<Unit, true>(state.sums, weights, keys().across());
        }
        CW_DEVICE void start_adding_queries(State& state, const Sums (&weights)[fragments]) const {
            start_adding<Unit, true>(state.sums, weights, queries().across());
        }
    };

    CW_DEVICE HeadKeys(const Walk& walk, const Sources& sources, Shared& shared, const Job& job)
        : walk_(walk), sources_(sources), shared_(shared), job_(job), key_feed_(shared.key_feed),
          query_feed_(shared.query_feed), head_(HeadGate::of(walk.gating, job.head)) {}

    CW_DEVICE void start(const Piece& piece) {
        send_keys(piece);
        send_queries(piece);
        Gates::fetch(lanes_, walk_, job_, piece, true);
        fill_gates();
    }

    CW_DEVICE void land(const Piece& piece) {
        turn_ = next_turn();
        keys().land(key_feed_, sources_.k, Base::key_window(job_, piece));
        if constexpr (has_queries) queries().land(query_feed_, sources_.q, Base::key_window(job_, piece));
    }

    // Calls `meanwhile` behind its products, and has a barrier after that.
    template <class Meanwhile>
    CW_DEVICE void prepare(const Piece& piece, const Piece& next, const Meanwhile& meanwhile) {
        if (keys_go_early) send_keys(next);
        if (queries_go_early) send_queries(next);
        Gates::fetch(lanes_, walk_, job_, next, true);
        const int first_own = Base::first_own(), first_other = Base::first_other();
        Sums overlaps[pair_columns];
        Sums weights[pair_columns];
        const auto start = [&](auto& sums, auto& own, auto& other) CW_INLINE_LAMBDA {
            Unit::template start_scores<State::steps, false>(sums, own.along, first_own, other.along, first_other);
        };
        // A wave's own products would queue behind a warpgroup's, so there the queries' norms take a whole one.
        constexpr bool squares_whole = has_queries && Unit::waves > 1;
        if constexpr (squares_whole) start(weights, queries(), queries());
        start(overlaps, keys(), keys());
        if constexpr (squares_whole) {
            Unit::template await<1>(weights);
            set_norms(shared_.query_norms, weights);
        }
        if constexpr (has_queries) reverse ? start(weights, queries(), keys()) : start(weights, keys(), queries());
        meanwhile();
        if constexpr (has_queries && !squares_whole) {
            if (Base::wave() < fragments) {
                const auto squares = walk_.normalizes
                                         ? row_products<Fragment>(queries().along, queries().along, first_own)
                                         : PerLine<Fragment>{};
                CW_UNROLL
                for (int slot = 0; slot < Fragment::lines && leads_line<Fragment>(); ++slot)
                    shared_.query_norms[first_own + own_line<Fragment>(slot)] = norm_of(squares[slot]);
            }
        }
        Unit::template await<has_queries ? 1 : 0>(overlaps);
        set_norms(shared_.key_norms, overlaps);
        if constexpr (has_queries) Unit::template await<0>(weights);
        Unit::sync();
        set_factors(piece);
        set_pairs(overlaps, weights);
    }

    [[nodiscard]] CW_DEVICE Stage stage() const { return {shared_, turn_}; }

    CW_DEVICE void finish_system(const Piece& /*piece*/) {
        if (has_diagonal()) stage().system().invert(Base::first_own(), diagonal_);
    }

    CW_DEVICE void share_system(const Piece& next) {
        Unit::publish();
        Unit::sync();
        if (!queries_go_early && !reverse) send_queries(next);
    }

    CW_DEVICE void fill_gates() {
        shared_.gates[Shape::system_stages > 1 ? next_turn() : 0].fill(lanes_, head_, walk_, true);
    }

    CW_DEVICE void leave(const Piece& next) {
        if constexpr (Shape::key_stages == 1) Unit::sync();
        if (!keys_go_early) send_keys(next);
        if (!queries_go_early && reverse) send_queries(next);
    }

  private:
    static constexpr bool queries_go_early = !Unit::sends_to_tiles || query_stages > 1;

    CW_DEVICE auto& keys() { return stage().keys(); }
    CW_DEVICE auto& queries() { return stage().queries(); }
    CW_DEVICE const Gates& gates() { return shared_.gates[Shape::system_stages > 1 ? turn_ : 0]; }
    [[nodiscard]] CW_DEVICE unsigned next_turn() const {
        return Shape::key_stages > 1 && turn_ + 1 < Shape::key_stages ? turn_ + 1 : 0;
    }

    CW_DEVICE void send_keys(const Piece& piece) {
        if (piece.size > 0)
            key_feed_.send(Stage{shared_, next_turn()}.keys().along, sources_.k, Base::key_window(job_, piece));
    }

    CW_DEVICE void send_queries([[maybe_unused]] const Piece& piece) {
        if constexpr (has_queries) {
            if (piece.size > 0)
                query_feed_.send(Stage{shared_, next_turn()}.queries().along, sources_.q,
                                 Base::key_window(job_, piece));
        }
    }

    static CW_DEVICE bool has_diagonal() {
        return Base::has_pairs() && (pair_columns == fragments || Base::first_own() == Base::first_other());
    }

    template <class Visit>
    static CW_DEVICE void with_diagonal(const Sums (&pairs)[pair_columns], const Visit& visit) {
        if (!has_diagonal()) return;
        Sums block;
        with_constant<pair_columns>(pair_columns > 1 ? Base::wave() : 0,
                                    [&]<class Column>(Column) CW_INLINE_LAMBDA { block = pairs[Column::value]; });
        visit(block);
    }

    [[nodiscard]] CW_DEVICE float norm_of(float squares) const { return walk_.normalizes ? inverse_norm(squares) : 1; }

    // From the diagonal of a tile's products with itself, by the lanes that have it.
    CW_DEVICE void set_norms(float* norms, const Sums (&products)[pair_columns]) const {
        norms += Base::first_own();
        with_diagonal(products, [&](const Sums& block) CW_INLINE_LAMBDA {
            const auto squares = diagonal_of<Fragment>(block);
            const auto holds = diagonal_of<Fragment>(make_sums<Fragment>([](int) CW_INLINE_LAMBDA { return 1.0F; }));
            CW_UNROLL
            for (int slot = 0; slot < Fragment::lines; ++slot) {
                if (holds[slot] != 0) norms[own_line<Fragment>(slot)] = norm_of(squares[slot]);
            }
        });
    }

    CW_DEVICE void set_factors([[maybe_unused]] const Piece& piece) {
        const Gates& gates = this->gates();
        auto& system = stage().system();
        const int token = Base::thread();
        if (token >= Shape::chunk) return;
        if (token == 0) system.decay = gates.decay;
        const float key_norm = shared_.key_norms[token];
        system.betas[token] = gates.write_steps[token];
        system.key_entering[token] = gates.entering[token] * key_norm;
        system.key_leaving[token] =
            (reverse ? -1.0F : 1.0F) * gates.leaving[token] * key_norm * gates.write_steps[token];
        if constexpr (has_queries) {
            const float query_norm = shared_.query_norms[token];
            system.query_factors[token] = (reverse ? gates.leaving : gates.entering)[token] * query_norm * walk_.scale;
            if (reverse && job_.keeps_norms(walk_) && token < piece.size)
                job_.norms_at(walk_, piece.begin + token) = {query_norm, key_norm};
        }
    }

    CW_DEVICE void set_pairs(Sums (&overlaps)[pair_columns], [[maybe_unused]] Sums (&weights)[pair_columns]) {
        const int first_own = Base::first_own(), first_other = Base::first_other();
        const Gates& gates = this->gates();
        const auto own = gates.pairs.own(first_own, reverse, false);
        const auto betas = by_own<Fragment>(gates.write_steps + first_own);
        auto writes = by_own<Fragment>(shared_.key_norms + first_own);
        auto weighs = reverse ? by_own<Fragment>(shared_.query_norms + first_own) : PerLine<Fragment>{};
        CW_UNROLL
        for (int slot = 0; slot < Fragment::lines; ++slot) {
            writes[slot] *= betas[slot];
            weighs[slot] = (reverse ? weighs[slot] : writes[slot]) * walk_.scale;
        }
        CW_UNROLL
        for (int column = 0; column < pair_columns; ++column) {
            const int other = first_other + column * fragment_size;
            if (fragments == walk_waves && own.pairs_none_of(other)) {
                weights[column] = Sums{}; // and these overlaps are never read
                continue;
            }
            const auto decays = gates.pairs.with(own, other);
            const auto key_norms = by_other<Fragment>(shared_.key_norms + other);
            // The diagonal itself is never read.
            overlaps[column] = make_sums<Fragment>([&](int element) CW_INLINE_LAMBDA {
                return overlaps[column][element] * key_norms[element] * -writes[Fragment::slot(element)] *
                       decays[element];
            });
            if (Base::has_pairs() && other != first_own)
                Unit::put_across(stage().system().overlaps, first_own, other, pack<Fragment>(overlaps[column]));
            if constexpr (has_queries) {
                const auto norms = reverse ? key_norms : by_other<Fragment>(shared_.query_norms + other);
                weights[column] = make_sums<Fragment>([&](int element) CW_INLINE_LAMBDA {
                    return weights[column][element] * norms[element] * weighs[Fragment::slot(element)] *
                           decays[element];
                });
            }
        }
        with_diagonal(overlaps, [&](const Sums& block) CW_INLINE_LAMBDA { diagonal_ = block; });
        if constexpr (has_queries) {
            const Scale scale = team_scale<Unit>(weights, shared_.weight_peaks);
            if (Base::wave() == 0) stage().system().set_weight_scale(scale);
            CW_UNROLL
            for (int column = 0; column < pair_columns && Base::has_pairs(); ++column) {
                Unit::put_across(stage().system().weights, first_own, first_other + column * fragment_size,
                                 pack<Fragment>(times<Unit>(weights[column], scale.up)));
            }
        }
    }

    const Walk& walk_;
    const Sources& sources_;
    Shared& shared_;
    const Job& job_;
    typename Base::template KeyFeed<true> key_feed_;
    typename Base::template KeyFeed<reverse> query_feed_;
    HeadGate head_;
    typename Gates::Lanes lanes_;
    Sums diagonal_{};
    unsigned turn_ = Shape::key_stages - 1; // the stage in use
};

} // namespace cw::recurrent
