// The gradients of q and k where a head has one decay. A block takes one interval, one side, and a slab of keys, and
// goes through the heads of a group. For q, with i its own tokens:
//
//   pairs[i][j] = (dout[i] . written[j]) step[j] decay(j, i), for j <= i
//   dq          = (the sum of pairs over the heads) k + the sum over the heads of entering (dout S)
//
// k's is the same with the roles exchanged. The pairs are summed before they meet k, so that product is made once.
#pragma once

#include "ops/recurrent/gradient/gradient.hpp"
#include "ops/recurrent/pair_decays.hpp"
#include "platform/device/compiler_age.hpp"
#include "platform/host/launch.hpp"

namespace cw::recurrent {

// What an instance chooses.
template <int KeySlab, int ValueSlab, int Span, bool KeepsTiles = false>
struct GradientShape {
    static constexpr int key_slab = KeySlab;
    static constexpr int value_slab = ValueSlab;
    static constexpr int span = Span; // fragments in one product
    // Whether q, k and their scores have shared memory of their own. Otherwise q and k pass through the stages', and
    // the own ones and the scores stay in registers.
    static constexpr bool keeps_tiles = KeepsTiles;
};

template <class Unit, class Shape>
struct HeadGradientKernel {
    using Arch = typename Unit::Arch;
    using Fragment = typename Unit::Fragment;
    using Element = typename Unit::Element;
    using Sums = typename Unit::Sums;
    static constexpr int tokens = head_interval;
    static constexpr int threads = gradient_waves * Arch::wave_size;
    static constexpr int resident_blocks = 1;
    static constexpr unsigned promises = sizeof(Element) == 2 ? promise::no_spills | promise::matrix_instructions : 0;
    static constexpr int stages = Unit::sends_to_tiles ? 2 : 1;
    // Wide operands leave no registers for the next turn's tiles to wait in.
    static constexpr bool sends_early = !has_wide_operands<Fragment>;
    static constexpr int token_fragments = tokens / fragment_size;
    static constexpr int key_fragments = Shape::key_slab / fragment_size;
    static constexpr int value_steps = Shape::value_slab / fragment_size;

    enum Tensor : uint8_t { written, dout, dv, q, k, states, dstates, tensors };

    struct Params {
        typename Unit::Source sources[tensors];
        Gradient gradient;
    };

    using SignalTile = typename Unit::template Tile<tokens, Shape::value_slab>;
    using KeyTile = typename Unit::template Tile<tokens, Shape::key_slab>;
    using SignalFeed = typename Unit::template Feed<tokens, Shape::value_slab, threads>;
    using StateFeed = typename Unit::template Feed<Shape::value_slab, Shape::key_slab, threads, true>;
    using KeyFeed = typename Unit::template Feed<tokens, Shape::key_slab, threads, true>;

    struct Place : Stretch {
        int interval, side, key_slab, share, group, first_head, end_head;

        // The two sides read the same signals and states, so they run side by side.
        static CW_DEVICE Place of(const Gradient& in, uint32_t block) {
            const uint32_t per_interval = 2U * in.key_slabs * in.shares * in.groups;
            const auto interval = static_cast<int>(block / per_interval);
            const uint32_t within = block % per_interval, rest = within / 2;
            const auto share = static_cast<int>(rest / in.key_slabs % in.shares);
            const auto group = static_cast<int>(rest / in.key_slabs / in.shares);
            const int share_heads = divide_up(in.group_heads, in.shares);
            const int first_head = group * in.group_heads + share * share_heads;
            return {Stretch::of(in.sequences, in.states.intervals, interval),
                    interval,
                    static_cast<int>(within % 2),
                    static_cast<int>(rest % in.key_slabs),
                    share,
                    group,
                    first_head,
                    smaller(first_head + share_heads, (group + 1) * in.group_heads)};
        }
    };

    struct Stage {
        SignalTile own, other;
        typename Unit::template Across<Shape::value_slab, Shape::key_slab> state;
    };

    struct Decays {
        PairDecays<Unit, tokens> pairs;
        float own_steps[tokens]; // the earlier token has the step, and the later one 1
        float other_steps[tokens];
        float own_shifts[is_narrow<Unit> ? tokens : 4]; // the exponents of the own signal's scales
    };

    struct SharedStorage {
        union {
            Stage ring[stages];
            KeyTile passing;
            typename Unit::template Across<tokens, Shape::key_slab> passing_across;
            FragmentStaging<Fragment> staging[gradient_waves];
        };
        std::conditional_t<Shape::keeps_tiles, KeyTile, NoTile> kept[2];
        std::conditional_t<Shape::keeps_tiles, Packed<Fragment>[token_fragments][threads], NoTile> scores;
        Decays decays[stages];
        alignas(chunk_bytes) float own_norms[tokens];
        float other_norms[tokens];
        typename SignalFeed::Shared feeds[5];
        Place place;
    };

    static void launch(const Queue& queue, const Gradient& in) {
        using Source = typename Unit::Source;
        const auto signal = [&](const View& view, int heads) { return Source::make(view, in.batch, heads, tokens); };
        const auto state = [&](const Checkpoints& saved) {
            return Source::make(saved.states, saved.intervals.count, in.heads, Shape::value_slab);
        };
        cw::launch<HeadGradientKernel>(
            queue, {int64_t{2} * in.key_slabs * in.shares * in.groups * in.states.intervals.count},
            {{signal(in.written.values, in.heads), signal(in.dout, in.heads),
              in.corrects() ? signal(in.dv.values, in.heads) : Source{}, signal(in.q, in.groups),
              signal(in.k, in.groups), state(in.states), state(in.dstates)},
             in});
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Place own = Place::of(params.gradient, static_cast<uint32_t>(block));
        if (!own.exists) return;
        const Place& place = kept_for_block<Arch>(own, shared.place);
        Block work(params, shared, place);
        for_each_piece<Arch::wave_size, tokens>(params.gradient, place,
                                                [&](const Piece& piece) CW_INLINE_LAMBDA { work.take(piece); });
    }

  private:
    // q's gradient is pass 0, and k's the sum of the rest.
    struct Pass {
        int number;

        [[nodiscard]] CW_DEVICE bool owns_later() const { return number % 2 == 0; }
        // The delta rule's reading by k, which does not see what its own token wrote.
        [[nodiscard]] CW_DEVICE bool corrects() const { return number >= 2; }
        [[nodiscard]] CW_DEVICE int reader() const { return corrects() ? dv : dout; }
        [[nodiscard]] CW_DEVICE int own_signal() const { return owns_later() ? reader() : int{written}; }
        [[nodiscard]] CW_DEVICE int other_signal() const { return owns_later() ? int{written} : reader(); }
        [[nodiscard]] CW_DEVICE int own_keys() const { return number == 0 ? q : k; }
        [[nodiscard]] CW_DEVICE int other_keys() const { return number == 1 ? q : k; }
        [[nodiscard]] CW_DEVICE int state() const { return owns_later() ? states : dstates; }
    };

    // A head, and a slab of its values.
    struct Turn {
        int head;
        int first_value;
    };

    class Block {
      public:
        CW_DEVICE Block(const Params& params, SharedStorage& shared, const Place& place)
            : params_(params), in_(params.gradient), shared_(shared), place_(place), own_feed_(shared.feeds[0]),
              other_feed_(shared.feeds[1]), state_feed_(shared.feeds[2]),
              key_feeds_{KeyFeed(shared.feeds[3]), KeyFeed(shared.feeds[4])} {}

        CW_DEVICE void take(const Piece& piece) {
            piece_ = piece;
            CW_UNROLL
            for (int index = 0; index < key_fragments; ++index) sums_[index] = Sums{};
            CW_NO_UNROLL
            for (pass_ = {place_.side}; pass_.number < (place_.side == 0 ? 1 : in_.passes()); ++pass_.number) {
                Turn turn{place_.first_head, 0};
                begin_pass(turn);
                CW_NO_UNROLL
                for (unsigned count = 0; turn.head < place_.end_head; ++count) turn = take_turn(turn, count % stages);
                add_pairs();
            }
            write_sums();
        }

      private:
        static CW_DEVICE int wave() { return wave_uniform(wave_index<Arch::wave_size>()); }
        static CW_DEVICE int first_own() { return wave() * fragment_size; }

        // Or AMD's compiler puts a fragment's arithmetic off, and keeps all that it needs.
        CW_DEVICE void finish_here(Sums& sums) {
            CW_UNROLL
            for (int element = 0; element < Fragment::per_lane; ++element) sums[element] = opaque<float>(sums[element]);
            CW_UNROLL
            for (int slot = 0; slot < Fragment::lines; ++slot) terms_[0][slot] = opaque(terms_[0][slot]);
            schedule_fence();
        }

        // Or it is unpacked once before the loop, into twice the registers.
        static CW_DEVICE Packed<Fragment> still_packed(const Packed<Fragment>& packed) {
            auto words = bit_cast<Vector<uint32_t, sizeof packed / 4>>(packed);
            CW_UNROLL
            for (size_t word = 0; word < sizeof packed / 4; ++word) words.values[word] = opaque(words.values[word]);
            return bit_cast<Packed<Fragment>>(words);
        }

        [[nodiscard]] CW_DEVICE int first_key() const { return place_.key_slab * Shape::key_slab; }
        [[nodiscard]] CW_DEVICE bool is_whole() const { return piece_.size == place_.end - place_.begin; }
        [[nodiscard]] CW_DEVICE bool has_state() const {
            return pass_.number != 3 &&
                   (pass_.owns_later() ? piece_.begin == place_.begin : piece_.end() == place_.end);
        }
        [[nodiscard]] CW_DEVICE Window signal_window(const Turn& turn) const {
            return {place_.row, turn.head, place_.first_token + piece_.begin, turn.first_value, piece_.size};
        }
        [[nodiscard]] CW_DEVICE Window key_window() const {
            return {place_.row, place_.group, place_.first_token + piece_.begin, first_key(), piece_.size};
        }
        [[nodiscard]] CW_DEVICE Window state_window(const Turn& turn) const {
            return {place_.interval, turn.head, turn.first_value, first_key(),
                    Unit::waves > 1 ? Shape::value_slab : in_.states.states.first.rows - turn.first_value};
        }

        [[nodiscard]] CW_DEVICE Packed<Fragment> own_keys(int fragment) const {
            if constexpr (Shape::keeps_tiles) {
                return Fragment::template read_packed<false>(shared_.kept[0], first_own(), fragment * fragment_size);
            } else {
                return still_packed(own_keys_[fragment]);
            }
        }

        CW_DEVICE Packed<Fragment>& scores_of(int fragment) {
            if constexpr (Shape::keeps_tiles) {
                return shared_.scores[fragment][thread_index()];
            } else {
                return scores_[fragment];
            }
        }

        CW_DEVICE void send(const Turn& turn, int index) {
            if (turn.head >= place_.end_head) return;
            Stage& stage = shared_.ring[index];
            own_feed_.send(stage.own, params_.sources[pass_.own_signal()], signal_window(turn));
            other_feed_.send(stage.other, params_.sources[pass_.other_signal()], signal_window(turn));
            if (has_state()) state_feed_.send(stage.state, params_.sources[pass_.state()], state_window(turn));
            if (thread_index() >= tokens) return;
            const int64_t token = place_.token_at(in_, piece_.begin + smaller(opaque(thread_index()), piece_.size - 1));
            CW_UNROLL
            for (int plane = 0; plane < 3; ++plane) decays_[plane] = in_.decays_of(plane, turn.head)[token];
        }

        [[nodiscard]] CW_DEVICE float signal_scale(int signal, const Turn& turn, int token) const {
            if (!is_narrow<Unit> || !in_.corrects() || signal == dout || token >= piece_.size) return 1;
            return (signal == dv ? in_.dv : in_.written)
                .scales_of(in_, turn.first_value / slab_lines, turn.head)[place_.token_at(in_, piece_.begin + token)];
        }

        CW_DEVICE void land(const Turn& turn, int index) {
            Stage& stage = shared_.ring[index];
            if (const int token = opaque(thread_index()); token < tokens) {
                Decays& decays = shared_.decays[index];
                const float step = token < piece_.size ? decays_[0] : 0;
                decays.pairs.set(token, decays_[1], decays_[2], pass_.owns_later());
                decays.own_steps[token] = (pass_.owns_later() ? 1 : step) * (pass_.corrects() ? -1.0F : 1.0F);
                decays.other_steps[token] =
                    (pass_.owns_later() ? step : 1) * signal_scale(pass_.other_signal(), turn, token);
                if constexpr (is_narrow<Unit>)
                    decays.own_shifts[token] = exponent_of(signal_scale(pass_.own_signal(), turn, token));
            }
            own_feed_.land(stage.own, params_.sources[pass_.own_signal()], signal_window(turn));
            other_feed_.land(stage.other, params_.sources[pass_.other_signal()], signal_window(turn));
            if (has_state()) state_feed_.land_across(stage.state, params_.sources[pass_.state()], state_window(turn));
            Unit::settle();
        }

        // Through the stages' memory, between two barriers.
        template <bool IsAcross, class Tile>
        CW_DEVICE void bring_keys(Tile& tile, int tensor) {
            shared_sync();
            key_feeds_[0].send(tile, params_.sources[tensor], key_window());
            if constexpr (IsAcross) {
                key_feeds_[0].land_across(tile, params_.sources[tensor], key_window());
            } else {
                key_feeds_[0].land(tile, params_.sources[tensor], key_window());
            }
            Unit::settle();
            shared_sync();
        }

        CW_DEVICE void set_norms() {
            const int token = opaque(thread_index());
            if (token >= tokens) return;
            Vector<float, 2> norms{1, 1};
            if (in_.normalizes && token < piece_.size)
                norms = in_.norms[place_.group * in_.tokens() + place_.token_at(in_, piece_.begin + token)];
            shared_.own_norms[token] = pass_.number == 0 ? norms[0] : norms[1];
            shared_.other_norms[token] = pass_.number == 1 ? norms[0] * in_.scale : norms[1];
        }

        [[nodiscard]] CW_DEVICE PerLine<Fragment> own_factors() const {
            auto factors = by_own<Fragment>(shared_.own_norms + first_own());
            CW_UNROLL
            for (float& factor : factors.values) factor *= place_.side == 0 ? in_.scale : 1;
            return factors;
        }

        // The scores q . k serve all the heads. Only the gates' gradients need them.
        CW_DEVICE void begin_pass(const Turn& first) {
            Sums scores[token_fragments];
            const auto multiply = [&](KeyTile& other) CW_INLINE_LAMBDA {
                Unit::template start_along<key_fragments, false>(
                    scores, [&](int step) CW_INLINE_LAMBDA { return operand_of<Fragment>(own_keys(step)); }, other);
                Unit::template await<0>(scores);
            };
            if constexpr (Shape::keeps_tiles) {
                Unit::publish();
                shared_sync();
                key_feeds_[0].send(shared_.kept[0], params_.sources[pass_.own_keys()], key_window());
                key_feeds_[1].send(shared_.kept[1], params_.sources[pass_.other_keys()], key_window());
                send(first, 0);
                set_norms();
                CW_UNROLL
                for (int index = 0; index < 2; ++index)
                    key_feeds_[index].land(shared_.kept[index], params_.sources[k], key_window());
                shared_sync();
                multiply(shared_.kept[1]);
            } else {
                bring_keys<false>(shared_.passing, pass_.own_keys());
                set_norms();
                CW_UNROLL
                for (int index = 0; index < key_fragments; ++index)
                    own_keys_[index] =
                        Fragment::template read_packed<false>(shared_.passing, first_own(), index * fragment_size);
                bring_keys<false>(shared_.passing, pass_.other_keys());
                multiply(shared_.passing);
                shared_sync();
                send(first, 0);
            }
            keep_scores(scores);
        }

        // A token's pair with itself lies on neither side of any gate, so the diagonal is kept apart.
        CW_DEVICE void keep_scores(Sums (&scores)[token_fragments]) {
            const int lane = lane_of<Fragment>();
            const auto own_norms = own_factors();
            PerLine<Fragment> diagonal{};
            CW_UNROLL
            for (int column = 0; column < token_fragments; ++column) {
                const auto other_norms = by_other<Fragment>(shared_.other_norms + column * fragment_size);
                const bool has_diagonal = column == wave();
                scores[column] = make_sums<Fragment>([&](int element) CW_INLINE_LAMBDA {
                    const float score =
                        scores[column][element] * (own_norms[Fragment::slot(element)] * other_norms[element]);
                    const bool is_diagonal =
                        has_diagonal && Fragment::own(lane, element) == Fragment::other(lane, element);
                    if (is_diagonal) diagonal[Fragment::slot(element)] = score;
                    return is_diagonal ? 0 : score;
                });
            }
            const Scale scale = wave_scale<Unit>(scores);
            score_scale_ = is_narrow<Unit> ? bit_cast<float>(wave_uniform(bit_cast<int>(scale.down))) : 1;
            CW_UNROLL
            for (int column = 0; column < token_fragments; ++column) {
                scores_of(column) = pack<Fragment>(times<Unit>(scores[column], scale.up));
                pairs_[column] = Sums{};
            }
            terms_[0] = terms_[1] = {};
            if (in_.corrects() || place_.side != 0 || place_.share != 0) return;
            float* const out = in_.diagonals + (int64_t{place_.key_slab} * in_.groups + place_.group) * in_.tokens();
            CW_UNROLL
            for (int slot = 0; slot < Fragment::lines; ++slot)
                write_own_token(out, slot, line_sum<Fragment>(diagonal[slot]));
        }

        template <class Value>
        CW_DEVICE void write_own_token(Value* by_token, int slot, const Value& value) const {
            const int token = first_own() + own_line<Fragment>(slot);
            if (leads_line<Fragment>() && token < piece_.size)
                by_token[place_.token_at(in_, piece_.begin) + token] = value;
        }

        CW_DEVICE Turn take_turn(const Turn& turn, int index) {
            const bool ends_head = turn.first_value + Shape::value_slab >= in_.value_size;
            const Turn next =
                ends_head ? Turn{turn.head + 1, 0} : Turn{turn.head, turn.first_value + Shape::value_slab};
            land(turn, index);
            if (pass_.number < 2 && is_whole()) dot_ += state_dot(turn);
            shared_sync();
            if (sends_early) send(next, (index + 1) % stages);

            Stage& stage = shared_.ring[index];
            const Decays& decays = shared_.decays[index];
            const auto read_own = [&](int step) CW_INLINE_LAMBDA {
                return Fragment::read_own(stage.own, first_own(), step * fragment_size);
            };
            constexpr bool keeps_own =
                !has_wide_operands<Fragment> || sizeof(Element) == 4; // RDNA 3 has no registers for them
            typename Unit::Own own[value_steps];
            CW_UNROLL
            for (int step = 0; step < value_steps && keeps_own; ++step) own[step] = read_own(step);
            const auto operand = [&](int step) CW_INLINE_LAMBDA { return keeps_own ? own[step] : read_own(step); };
            auto lines = decays.pairs.own(first_own(), pass_.owns_later(), pass_.corrects());
            if constexpr (is_narrow<Unit>) { // as part of each decay, they need no registers
                const auto shifts = by_own<Fragment>(decays.own_shifts + first_own());
                CW_UNROLL
                for (int slot = 0; slot < Fragment::lines; ++slot) lines.high[slot] -= shifts[slot];
            }
            const auto steps = by_own<Fragment>(decays.own_steps + first_own());
            take_pairs(operand, stage, decays, lines, steps);
            if (has_state()) take_state(operand, stage, decays, lines, steps, turn);
            if (ends_head) write_terms(turn.head, decays);
            if (!sends_early) send(next, 0);
            if constexpr (stages == 1) shared_sync();
            return next;
        }

        // terms_[0] sums each own token's pairs times their scores, without its own step.
        template <class Operand, class Lines>
        CW_DEVICE void take_pairs(const Operand& operand, Stage& stage, const Decays& decays, const Lines& lines,
                                  const PerLine<Fragment>& steps) {
            const int first_wave = wave() / Unit::waves * Unit::waves;
            CW_UNROLL
            for (int first = 0; first < token_fragments; first += Shape::span) {
                if (pass_.owns_later() ? first >= first_wave + Unit::waves : first + Shape::span <= first_wave)
                    continue;
                Sums products[Shape::span];
                Unit::template start_along<value_steps, false>(products, operand, stage.other, first * fragment_size);
                Unit::template await<0>(products);
                CW_UNROLL
                for (int column = first; column < first + Shape::span; ++column) {
                    const auto pair_decays = decays.pairs.with(lines, column * fragment_size);
                    const auto other_steps = by_other<Fragment>(decays.other_steps + column * fragment_size);
                    const auto scores = to_floats(Shape::keeps_tiles ? load<Packed<Fragment>>(&scores_of(column))
                                                                     : still_packed(scores_of(column)));
                    pairs_[column] = make_sums<Fragment>([&](int element) CW_INLINE_LAMBDA {
                        const int slot = Fragment::slot(element);
                        const float pair =
                            products[column - first][element] * (pair_decays[element] * other_steps[element]);
                        terms_[0][slot] += pair * scores[element];
                        return pairs_[column][element] + pair * steps[slot];
                    });
                    finish_here(pairs_[column]);
                }
                if (!in_.corrects() && pass_.owns_later() && in_range(wave() - first, Shape::span)) {
                    with_constant<Shape::span>(wave() - first, [&]<class Column>(Column) CW_INLINE_LAMBDA {
                        const auto diagonal = diagonal_of<Fragment>(products[Column::value]);
                        CW_UNROLL
                        for (int slot = 0; slot < Fragment::lines; ++slot) diagonal_[slot] += diagonal[slot];
                    });
                }
            }
        }

        // terms_[1] does the same for its pairs with the tokens beyond the interval.
        template <class Operand, class Lines>
        CW_DEVICE void take_state(const Operand& operand, Stage& stage, const Decays& decays, const Lines& lines,
                                  const PerLine<Fragment>& steps, const Turn& turn) {
            const float undoing = scale_of(pass_.owns_later() ? in_.states : in_.dstates, turn);
            const auto& pairs = decays.pairs;
            PerLine<Fragment> reach, weights, dots{};
            CW_UNROLL
            for (int slot = 0; slot < Fragment::lines; ++slot) {
                float exponent = (pass_.owns_later() ? 0 : pairs.high[tokens - 1]) - lines.high[slot];
                if constexpr (is_precise<Unit>)
                    exponent += (pass_.owns_later() ? 0 : pairs.low[tokens - 1]) - lines.low[slot];
                reach[slot] = fast_exp2(exponent) * undoing;
                weights[slot] = reach[slot] * steps[slot];
            }
            CW_UNROLL
            for (int first = 0; first < key_fragments; first += Shape::span) {
                Sums products[Shape::span];
                Unit::template start_across<value_steps, false>(products, operand, stage.state, first * fragment_size);
                Unit::template await<0>(products);
                CW_UNROLL
                for (int column = first; column < first + Shape::span; ++column) {
                    const auto keys = to_floats(own_keys(column));
                    sums_[column] = make_sums<Fragment>([&](int element) CW_INLINE_LAMBDA {
                        const float product = products[column - first][element];
                        dots[Fragment::slot(element)] += product * keys[element];
                        return sums_[column][element] + product * weights[Fragment::slot(element)];
                    });
                    finish_here(sums_[column]);
                }
            }
            CW_UNROLL
            for (int slot = 0; slot < Fragment::lines; ++slot) terms_[1][slot] += dots[slot] * reach[slot];
        }

        [[nodiscard]] CW_DEVICE float scale_of([[maybe_unused]] const Checkpoints& saved,
                                               [[maybe_unused]] const Turn& turn) const {
            if constexpr (!is_narrow<Unit>) return 1;
            return saved
                .scales[(int64_t{place_.interval} * in_.heads + turn.head) * divide_up(in_.value_size, slab_lines) +
                        turn.first_value / slab_lines];
        }

        // The pairs that span the whole interval. Each side takes half of the slab's rows, which the L2 has by now.
        [[nodiscard]] CW_DEVICE float state_dot(const Turn& turn) const {
            constexpr int run = chunk_bytes / sizeof(Element), row_threads = Shape::key_slab / run,
                          rows = Shape::value_slab / 2;
            constexpr int count = divide_up(rows * row_threads, threads);
            const auto half = [&](const Checkpoints& saved) CW_INLINE_LAMBDA {
                return saved.states.of(place_.interval, turn.head)
                    .from(turn.first_value + place_.side * rows, first_key());
            };
            const Matrix first = half(in_.states), second = half(in_.dstates);
            const unsigned thread = opaque(thread_index());
            const auto column = static_cast<int>(thread % row_threads * run);
            Chunk chunks[count][2];
            CW_UNROLL
            for (int index = 0; index < count; ++index) {
                const int row = static_cast<int>(thread / row_threads) + index * (threads / row_threads);
                const auto offset =
                    static_cast<uint32_t>(row * static_cast<int>(first.row_bytes) + column * sizeof(Element));
                const bool wanted = row < smaller(rows, first.rows) && column < first.columns;
                chunks[index][0] = load_chunk_or_zero(first.data, offset, wanted);
                chunks[index][1] = load_chunk_or_zero(second.data, offset, wanted);
            }
            float sum = 0;
            CW_UNROLL
            for (const auto& pair : chunks) {
                const auto state = to_floats(bit_cast<Vector<Element, run>>(pair[0]));
                const auto gradient = to_floats(bit_cast<Vector<Element, run>>(pair[1]));
                CW_UNROLL
                for (int index = 0; index < run; ++index) sum += state[index] * gradient[index];
            }
            return sum * scale_of(in_.states, turn) * scale_of(in_.dstates, turn);
        }

        // The later token's terms are its pairs' sum and SSD's dout . v. The earlier one's are the two sums apart.
        CW_DEVICE void write_terms(int head, const Decays& decays) {
            const auto norms = own_factors();
            const float sign = pass_.corrects() ? -1 : 1;
            CW_UNROLL
            for (int slot = 0; slot < Fragment::lines; ++slot) {
                const float within = terms_[0][slot] * score_scale_ * sign,
                            beyond = terms_[1][slot] * norms[slot] * sign;
                write_own_token<Vector<float, 2>>(in_.terms_of(place_.key_slab, pass_.number, head), slot,
                                                  {line_sum<Fragment>(pass_.owns_later() ? within + beyond : within),
                                                   line_sum<Fragment>(pass_.owns_later() ? diagonal_[slot] : beyond)});
            }
            if (pass_.number < 2 && is_whole()) {
                const float decay =
                    fast_exp2((pass_.owns_later() ? -1.0F : 1.0F) *
                              (decays.pairs.high[tokens - 1] +
                               (is_precise<Unit> ? decays.pairs.low[is_precise<Unit> ? tokens - 1 : 0] : 0)));
                const float dot = lane_sum<Arch::wave_size>(dot_);
                const int64_t item = (int64_t{place_.interval} * in_.heads + head) * in_.key_slabs + place_.key_slab;
                float* const out = in_.dots + (item * 2 + place_.side) * gradient_waves + wave();
                if (lane_of<Fragment>() == 0) *out = dot * decay;
            }
            terms_[0] = terms_[1] = diagonal_ = {};
            dot_ = 0;
        }

        CW_DEVICE void add_pairs() {
            CW_UNROLL
            for (int column = 0; column < token_fragments; ++column)
                pairs_[column] =
                    times<Unit>(pairs_[column], by_other<Fragment>(shared_.other_norms + column * fragment_size));
            if constexpr (compiler_is_older && all_have<Arch, feature::compact_wmma>) {
                CW_UNROLL
                for (Sums& pairs : pairs_) finish_here(pairs);
            }
            if constexpr (Shape::keeps_tiles) {
                start_adding<Unit, true>(sums_, pairs_, shared_.kept[1]);
            } else {
                bring_keys<true>(shared_.passing_across, pass_.other_keys());
                start_adding<Unit, true>(sums_, pairs_, shared_.passing_across);
            }
            Unit::template await<0>(sums_);
        }

        // A norm's gradient has no part along its input.
        CW_DEVICE void write_sums() {
            if (in_.normalizes && !in_.has_partials) {
                const auto norms = by_own<Fragment>(shared_.own_norms + first_own());
                PerLine<Fragment> along{};
                CW_UNROLL
                for (int column = 0; column < key_fragments; ++column) {
                    const auto keys = to_floats(own_keys(column));
                    CW_UNROLL
                    for (int element = 0; element < Fragment::per_lane; ++element)
                        along[Fragment::slot(element)] += sums_[column][element] * keys[element];
                }
                CW_UNROLL
                for (int slot = 0; slot < Fragment::lines; ++slot)
                    along[slot] = line_sum<Fragment>(along[slot]) * norms[slot] * norms[slot];
                CW_UNROLL
                for (int column = 0; column < key_fragments; ++column) {
                    const auto keys = to_floats(own_keys(column));
                    sums_[column] = make_sums<Fragment>([&](int element) CW_INLINE_LAMBDA {
                        return sums_[column][element] - along[Fragment::slot(element)] * keys[element];
                    });
                }
            }
            const Side& side = in_.sides[place_.side];
            Matrix out =
                place_.rows_of(side.out, place_.group, piece_.begin, piece_.size).from(first_own(), first_key());
            out.data += place_.share * side.share_bytes;
            const auto factors = own_factors();
            shared_sync();
            shared_.staging[wave()].write(sums_, factors, out);
        }

        const Params& params_;
        const Gradient& in_;
        SharedStorage& shared_;
        const Place& place_;
        SignalFeed own_feed_, other_feed_;
        StateFeed state_feed_;
        KeyFeed key_feeds_[2];
        Piece piece_{};
        Pass pass_{};

        Sums sums_[key_fragments];
        Sums pairs_[token_fragments];
        Packed<Fragment> scores_[Shape::keeps_tiles ? 1 : token_fragments];
        Packed<Fragment> own_keys_[Shape::keeps_tiles ? 1 : key_fragments];
        PerLine<Fragment> terms_[2], diagonal_{};
        float score_scale_ = 1;
        float dot_ = 0;
        float decays_[3] = {}; // a token's, on their way to shared memory
    };
};

} // namespace cw::recurrent
