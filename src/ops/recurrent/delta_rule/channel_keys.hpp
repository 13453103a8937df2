// KDA's keys and queries. Each channel has a decay of its own, so the decays must go into the operands, and a product
// of two tokens must split its decay between them. Split at the chunk's start, one factor would overflow.
//
// So the pairs of a chunk's 16 tokens are taken in four levels, by the highest bit in which their places differ. At a
// level the tokens fall into blocks of two halves, and its pairs have a token in each half. Their decay is split where
// the halves meet: both factors are then at most 1, however steep the gate.
#pragma once

#include "ops/recurrent/delta_rule/solver.hpp"

namespace cw::recurrent {

template <class Unit, class Shape, Mode Kind>
class ChannelKeys : ChunkWalker<Unit, Shape> {
    using Base = ChunkWalker<Unit, Shape>;
    using typename Base::Fragment;
    using typename Base::Sources;
    using typename Base::State;
    using typename Base::Sums;
    using Element = typename Unit::Element;
    static constexpr bool reverse = Kind == Mode::reverse;
    static constexpr bool has_queries = Kind != Mode::errors;
    static constexpr int tokens = fragment_size;
    static constexpr int levels = 4;
    static_assert(Shape::chunk == tokens && Shape::size <= Base::threads && levels == walk_waves);

    // A thread has one channel's tokens. These two sum over channels, and over tokens.
    using Column = Vector<float, tokens>;
    using ReadingTile = typename Unit::template Across<Shape::size, tokens>;
    using WritingTile = typename Unit::template Tile<Shape::size, tokens>;

  public:
    struct StageTiles {
        ReadingTile entering_keys;
        WritingTile leaving_keys;
        std::conditional_t<reverse, WritingTile, ReadingTile> decayed_queries;
        ChunkSystem<Unit, tokens, Kind> system;
        alignas(chunk_bytes) float decays[Shape::size];
    };

    struct Shared {
        typename Base::KeyTile keys, queries; // as they are stored
        ReadingTile level_keys[levels];
        ReadingTile level_queries[has_queries ? levels / 2 : 1]; // of the later halves only, so two levels share one
        StageTiles stages[Shape::system_stages];
        // [earlier token][later token], before the norms.
        float key_pairs[tokens][tokens + 1];
        float query_pairs[tokens][tokens + 1];
        float query_squares[tokens];
        float betas[tokens];
        typename Base::ValueFeed::Shared feed;
    };

    static constexpr int stages_ahead = 0;

    struct Stage {
        StageTiles& tiles;

        CW_DEVICE Stage(Shared& shared, unsigned index) : tiles(shared.stages[index]) {}
        CW_DEVICE auto& system() const { return tiles.system; }

        CW_DEVICE void start_reading(const State& state, Sums (&by_keys)[1],
                                     [[maybe_unused]] Sums (&by_queries)[1]) const {
            by_keys[0] = by_queries[0] = Sums{};
            CW_UNROLL
            for (int step = 0; step < State::steps; ++step) {
                const auto operand = state.operand(step);
                multiply_now<Fragment>(by_keys[0], operand,
                                       Fragment::read_across(tiles.entering_keys, step * fragment_size, 0));
                if constexpr (Kind == Mode::outputs)
                    multiply_now<Fragment>(by_queries[0], operand,
                                           Fragment::read_across(tiles.decayed_queries, step * fragment_size, 0));
            }
        }

        CW_DEVICE void decay(State& state) const {
            CW_UNROLL
            for (int step = 0; step < State::steps; ++step)
                state.sums[step] =
                    times<Unit>(state.sums[step], by_other<Fragment>(tiles.decays + step * fragment_size));
        }

        CW_DEVICE void start_adding_keys(State& state, const Sums (&weights)[1]) const {
            start_adding<Unit, false>(state.sums, weights, tiles.leaving_keys);
        }
        CW_DEVICE void start_adding_queries(State& state, const Sums (&weights)[1]) const {
            start_adding<Unit, false>(state.sums, weights, tiles.decayed_queries);
        }
    };

    CW_DEVICE ChannelKeys(const Walk& walk, const Sources& sources, Shared& shared, const Job& job)
        : walk_(walk), sources_(sources), shared_(shared), job_(job), key_feed_(shared.feed), query_feed_(shared.feed),
          head_(HeadGate::of(walk.gating, job.head, true)) {
        if (walk.gating.bias.present() && Base::thread() < walk.key_size)
            head_.bias = walk.gating.bias.read(job.head, Base::thread());
    }

    CW_DEVICE void start(const Piece& piece) {
        if (piece.size == 0) return;
        key_feed_.send(shared_.keys, sources_.k, Base::key_window(job_, piece));
        if constexpr (has_queries) query_feed_.send(shared_.queries, sources_.q, Base::key_window(job_, piece));
        const int thread = opaque(Base::thread());
        const Matrix gate = job_.gates_of(walk_, piece);
        // Past the last key or token it reads that one again, which needs no branch.
        const char* address = gate.at(0, smaller(thread, walk_.key_size - 1));
        const auto fetch = [&]<class Bits>(Bits, int size) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int token = 0; token < tokens; ++token) {
                gates_[token] = load<Bits>(address = pinned(address));
                address += token + 1 < size ? gate.row_bytes : 0;
            }
        };
        const auto fetch_all = [&](int size) CW_INLINE_LAMBDA {
            gate.dtype == CW_F32 ? fetch(uint32_t{}, size) : fetch(uint16_t{}, size);
        };
        piece.size == tokens ? fetch_all(tokens) : fetch_all(piece.size);
        beta_ = {job_.betas_of(walk_, piece).floats_at(thread), thread < piece.size};
    }

    CW_DEVICE void land(const Piece& piece) {
        turn_ = (turn_ + 1) % Shape::system_stages;
        key_feed_.land(shared_.keys, sources_.k, Base::key_window(job_, piece));
        if constexpr (has_queries) query_feed_.land(shared_.queries, sources_.q, Base::key_window(job_, piece));
    }

    template <class Meanwhile>
    CW_DEVICE void prepare(const Piece& piece, const Piece& next, const Meanwhile& meanwhile) {
        meanwhile();
        const int thread = Base::thread();
        if (thread < tokens)
            shared_.betas[thread] =
                thread < piece.size ? beta_of(walk_.gating, beta_.value(walk_.gating.beta.first.dtype)) : 0;
        pair_each_with_itself();
        if (Shape::size == Base::threads || thread < Shape::size) decay_channel(piece.size);
        Unit::sync();
        start(next);
    }

    [[nodiscard]] CW_DEVICE Stage stage() const { return {shared_, turn_}; }

    CW_DEVICE void finish_system(const Piece& piece) {
        pair_level(Base::wave());
        Unit::sync();
        if (Base::wave() == 0) set_overlaps();
        if (Base::wave() == 1) set_factors(piece);
        if constexpr (has_queries) {
            if (Base::wave() == 2) set_weights();
        }
    }

    CW_DEVICE void share_system(const Piece& /*next*/) { Unit::sync(); }
    CW_DEVICE void fill_gates() {}
    CW_DEVICE void leave(const Piece& /*next*/) {}

  private:
    // A later half's token from its place among the eight that a level has.
    static CW_DEVICE constexpr int later_token(int level, int place) {
        const int half = 1 << level;
        return (place & -half) * 2 + half + (place & (half - 1));
    }

    // `Count` of a channel's tokens, from `first` on.
    template <int Count, class Tile, class Value>
    static CW_DEVICE void put(Tile& tile, int first, const Value& value) {
        Vector<float, Count> values;
        CW_UNROLL
        for (int index = 0; index < Count; ++index) values[index] = value(index);
        const auto rounded = pack<Fragment, Count>(values);
        const int channel =
            all_have<typename Unit::Arch, feature::scalar_registers> ? opaque(Base::thread()) : Base::thread();
        if constexpr (Tile::rows == Shape::size) {
            constexpr int run = Fragment::padding;
            const auto runs = bit_cast<Vector<Vector<Element, run>, Count / run>>(rounded);
            CW_UNROLL
            for (int index = 0; index < Count / run; ++index) store(tile.at(channel, first + index * run), runs[index]);
        } else {
            CW_UNROLL
            for (int index = 0; index < Count; ++index) *tile.at(first + index, channel) = rounded[index];
        }
        schedule_fence();
    }

    [[nodiscard]] CW_DEVICE Column channel_decays(int size) const {
        Column decays;
        const Gating& gating = walk_.gating;
        with_float_type(gating.gate.first.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t>;
            CW_UNROLL
            for (int token = 0; token < tokens; ++token)
                decays[token] = to_float(bit_cast<T>(static_cast<Bits>(gates_[token])));
        });
        head_.to_decays(gating, decays);
        constexpr bool converts = all_have<typename Unit::Arch, feature::bf16_conversions>; // see plain_nan
        if (converts && size == tokens) return decays;
        keep_apart<0>();
        CW_UNROLL
        for (int token = 0; token < tokens; ++token)
            decays[token] = token < size ? (converts ? decays[token] : plain_nan(decays[token])) : 1;
        return decays;
    }

    CW_DEVICE void decay_channel(int size) {
        Column k, q{};
        CW_UNROLL
        for (int token = 0; token < tokens; ++token) {
            k[token] = to_float(*shared_.keys.at(token, Base::thread()));
            if constexpr (has_queries) q[token] = to_float(*shared_.queries.at(token, Base::thread()));
        }
        // The decay from the start of each token's half up to it, and from it to the half's end.
        Column up_to = channel_decays(size);
        Column after;
        CW_UNROLL
        for (float& value : after.values) value = 1;
        CW_UNROLL
        for (int level = 0; level < levels; ++level) {
            const int half = 1 << level;
            put<tokens>(shared_.level_keys[level], 0, [&](int token) CW_INLINE_LAMBDA {
                return k[token] * ((token & half) != 0 ? up_to : after)[token];
            });
            if constexpr (has_queries) {
                put<tokens / 2>(shared_.level_queries[level / 2], level % 2 * tokens / 2,
                                [&](int place) CW_INLINE_LAMBDA {
                                    return q[later_token(level, place)] * up_to[later_token(level, place)];
                                });
            }
            const Column halves = up_to; // each half's last entry is its whole decay
            CW_UNROLL
            for (int token = 0; token < tokens; ++token)
                ((token & half) != 0 ? up_to : after)[token] *= halves[(token ^ half) | (half - 1)];
        }
        put<tokens>(stage().tiles.entering_keys, 0,
                    [&](int token) CW_INLINE_LAMBDA { return k[token] * (reverse ? after : up_to)[token]; });
        put<tokens>(stage().tiles.leaving_keys, 0,
                    [&](int token) CW_INLINE_LAMBDA { return k[token] * (reverse ? up_to : after)[token]; });
        if constexpr (has_queries)
            put<tokens>(stage().tiles.decayed_queries, 0,
                        [&](int token) CW_INLINE_LAMBDA { return q[token] * up_to[token]; });
        stage().tiles.decays[Base::thread()] = up_to[tokens - 1];
    }

    // The last three waves take one product each: where a wave is 64 lanes, they have no channels.
    CW_DEVICE void pair_each_with_itself() {
        const int task = walk_waves - 1 - Base::wave();
        if (task >= (has_queries ? 3 : 1)) return;
        const auto products = row_products<Fragment>(task == 2 ? shared_.queries : shared_.keys,
                                                     task == 0 ? shared_.keys : shared_.queries, 0);
        CW_UNROLL
        for (int slot = 0; slot < Fragment::lines && leads_line<Fragment>(); ++slot) {
            const int token = own_line<Fragment>(slot);
            (task == 0   ? shared_.key_pairs[token][token]
             : task == 1 ? shared_.query_pairs[token][token]
                         : shared_.query_squares[token]) = products[slot];
        }
    }

    CW_DEVICE void pair_level(int level) {
        ReadingTile& keys = shared_.level_keys[level];
        Sums by_keys{}, by_queries{};
        CW_UNROLL
        for (int first = 0; first < Shape::size; first += fragment_size) {
            const auto other = Fragment::read_across(keys, first, 0);
            const auto own = Fragment::as_other(other); // the exchange is its own inverse
            multiply_now<Fragment>(by_keys, own, other);
            if constexpr (has_queries)
                multiply_now<Fragment>(by_queries, own,
                                       Fragment::read_across(shared_.level_queries[level / 2], first, 0));
        }
        const int lane = lane_of<Fragment>();
        const auto is_pair = [&](int earlier, int later)
                                 CW_INLINE_LAMBDA { return (earlier ^ later) >> level == 1 && earlier < later; };
        CW_UNROLL
        for (int element = 0; element < Fragment::per_lane; ++element) {
            const int earlier = Fragment::own(lane, element), other = Fragment::other(lane, element);
            if (is_pair(earlier, other)) shared_.key_pairs[earlier][other] = by_keys[element];
            const int later = later_token(level, other % (tokens / 2));
            if (has_queries && other / (tokens / 2) == level % 2 && is_pair(earlier, later))
                shared_.query_pairs[earlier][later] = by_queries[element];
        }
    }

    [[nodiscard]] CW_DEVICE float key_norm(int token) const {
        return walk_.normalizes ? inverse_norm(shared_.key_pairs[token][token]) : 1;
    }
    [[nodiscard]] CW_DEVICE float query_norm(int token) const {
        return walk_.normalizes ? inverse_norm(shared_.query_squares[token]) : 1;
    }

    // `entry(earlier, later)` for each pair of tokens, and 0 elsewhere.
    template <class Entry>
    static CW_DEVICE Sums pairs_of(const Entry& entry) {
        const int lane = lane_of<Fragment>();
        return make_sums<Fragment>([&](int element) CW_INLINE_LAMBDA {
            const int own = Fragment::own(lane, element), other = Fragment::other(lane, element);
            const int earlier = reverse ? other : own, later = reverse ? own : other;
            const float value = entry(earlier, later);
            return earlier <= later ? value : 0;
        });
    }

    CW_DEVICE void set_overlaps() {
        stage().system().invert(0, pairs_of([&](int earlier, int later) CW_INLINE_LAMBDA {
                                    return -shared_.key_pairs[earlier][later] * key_norm(earlier) * key_norm(later) *
                                           shared_.betas[reverse ? later : earlier];
                                }));
    }

    CW_DEVICE void set_weights() {
        const Sums weights[1] = {pairs_of([&](int earlier, int later) CW_INLINE_LAMBDA {
            return shared_.query_pairs[earlier][later] * key_norm(earlier) * query_norm(later) * walk_.scale *
                   (reverse ? 1 : shared_.betas[earlier]);
        })};
        const Scale scale = wave_scale<Unit>(weights);
        stage().system().set_weight_scale(scale);
        Unit::put_across(stage().system().weights, 0, 0, pack<Fragment>(times<Unit>(weights[0], scale.up)));
    }

    CW_DEVICE void set_factors([[maybe_unused]] const Piece& piece) {
        auto& system = stage().system();
        const int token = lane_of<Fragment>();
        if (token >= tokens) return;
        system.betas[token] = shared_.betas[token];
        system.key_entering[token] = key_norm(token);
        system.key_leaving[token] = (reverse ? -1.0F : 1.0F) * key_norm(token) * shared_.betas[token];
        if constexpr (has_queries) system.query_factors[token] = query_norm(token) * walk_.scale;
        if (reverse && job_.keeps_norms(walk_) && token < piece.size)
            job_.norms_at(walk_, piece.begin + token) = {query_norm(token), key_norm(token)};
    }

    const Walk& walk_;
    const Sources& sources_;
    Shared& shared_;
    const Job& job_;
    typename Base::template KeyFeed<false> key_feed_, query_feed_;
    HeadGate head_;
    uint32_t gates_[tokens] = {}; // as they were loaded
    PendingFloat beta_;
    unsigned turn_ = Shape::system_stages - 1; // the stage in use
};

} // namespace cw::recurrent
