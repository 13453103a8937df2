// The gated delta rule's gradients of q and k on Hopper, in bf16, where each head has its own keys. There are then no
// heads to sum over, and all seven tiles of an interval fit in shared memory. So a block reads them once, and makes
// each pair of tokens once. With i the later token, and r the signal that q or k reads with, dout or minus dv:
//
//   pairs[i][j] = (r[i] . written[j]) beta[j] decay(j, i), for j < i
//   as the later:    dq, or dk = pairs k + entering (r S)
//   as the earlier:  dk       += dout's pairs' q + dv's pairs' k + leaving beta (written dS)
//
// Both roles multiply the same rounded pairs, so their terms cancel in a gate's gradient to f32's precision.
#pragma once

#include "ops/recurrent/gradient/gradient.hpp"
#include "ops/recurrent/pair_decays.hpp"
#include "tile/chained/warpgroup_unit.hpp"

namespace cw::recurrent {

struct ResidentGradientKernel {
    using Unit = WarpgroupUnit<BFloat16>;
    using Arch = Hopper;
    using Fragment = Unit::Fragment;
    using Sums = Unit::Sums;
    static constexpr int size = head_interval; // the tokens, and the most keys and values
    static constexpr int fragments = size / fragment_size;
    static constexpr int threads = gradient_waves * 32;
    static constexpr int resident_blocks = 1;
    static constexpr unsigned promises = promise::no_spills | promise::matrix_instructions;

    // In the order of their first use. Each wave's pairs replace its rows of dout and dv.
    enum Tensor : uint8_t { dout, written, state, k, q, dv, dstate, tensors };

    struct Params {
        TmaView sources[tensors];
        Gradient gradient;
    };

    struct Place : Stretch {
        int interval, head;

        static CW_DEVICE Place of(const Gradient& in, uint32_t block) {
            const auto interval = static_cast<int>(block / in.heads);
            return {Stretch::of(in.sequences, in.states.intervals, interval), interval,
                    static_cast<int>(block % in.heads)};
        }

        // A state counts only if the piece reaches its end of the interval.
        [[nodiscard]] CW_DEVICE Window window(int tensor, const Piece& piece) const {
            if (tensor != state && tensor != dstate) return {row, head, first_token + piece.begin, 0, piece.size};
            return {interval, head, 0, 0, (tensor == state ? piece.begin == begin : piece.end() == end) ? size : 0};
        }
    };

    using Tile = Unit::Tile<size, size>;

    struct SharedStorage {
        Tile tiles[tensors];
        PairDecays<Unit, size> decays;
        float writes[size];   // beta times k's norm
        float norms[2][size]; // of q, and k
        TransactionBarrier landed[tensors];
        Place place;
    };

    static bool takes(const Backward& in) {
        const auto suits = [](const View& view) { return !view.present() || view.first.has_chunks; };
        return in.rule == Rule::delta && in.dtype() == CW_BF16 && in.group_heads == 1 && in.value_size <= size &&
               in.key_size % fragment_size == 0 && suits(in.dq) && suits(in.dk);
    }

    static void launch(const Queue& queue, const Gradient& in) {
        const int intervals = in.states.intervals.count;
        const auto signal = [&](const View& view) { return TmaView::make(view, in.batch, in.heads, size); };
        const auto states = [&](const Checkpoints& saved) {
            return TmaView::make(saved.states, intervals, in.heads, size);
        };
        cw::launch<ResidentGradientKernel>(queue, {int64_t{intervals} * in.heads},
                                           {{signal(in.dout), signal(in.written.values), states(in.states),
                                             signal(in.k), signal(in.q), signal(in.dv.values), states(in.dstates)},
                                            in});
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Place own = Place::of(params.gradient, static_cast<uint32_t>(block));
        if (!own.exists) return;
        if (thread_index() < tensors) {
            shared.landed[thread_index()].initialize(1);
            publish_barriers();
        }
        const Place& place = kept_for_block<Arch>(own, shared.place);
        int parity = 0;
        for_each_piece<32, size>(params.gradient, place, [&](const Piece& piece) CW_INLINE_LAMBDA {
            Block(params, shared, place, piece, parity).take();
            parity ^= 1;
        });
    }

  private:
    class Block {
      public:
        CW_DEVICE Block(const Params& params, SharedStorage& shared, const Place& place, const Piece& piece, int parity)
            : params_(params), in_(params.gradient), shared_(shared), place_(place), piece_(piece), parity_(parity) {}

        CW_DEVICE void take() {
            send();
            set_factors();
            shared_sync();
            take_as_later<dout>();
            const Lines by_queries = dots(sums_, q);
            finish<q>(by_queries);
            take_as_later<dv>();
            const Lines by_keys = dots(sums_, k);
            const Lines beyond = take_leaving_state();
            shared_sync();
            const Lines within = take_as_earlier();
            Lines along;
            CW_UNROLL
            for (int slot = 0; slot < Fragment::lines; ++slot) {
                write_term(0, slot, {by_queries[slot] + by_keys[slot], 0});
                write_term(1, slot, {within[slot], beyond[slot]});
                along[slot] = by_keys[slot] + beyond[slot] + within[slot];
            }
            finish<k>(along);
            Unit::publish();
            shared_sync();
        }

      private:
        using Lines = PerLine<Fragment>;
        using Row = Sums[fragments];

        static CW_DEVICE int wave() { return wave_uniform(wave_index<32>()); }
        static CW_DEVICE int first_own() { return wave() * fragment_size; }

        CW_DEVICE void send() {
            if (wave() != gradient_waves - 1 || !elect_one()) return;
            CW_UNROLL
            for (int tensor = 0; tensor < tensors; ++tensor) {
                const Window window = place_.window(tensor, piece_);
                shared_.landed[tensor].arrive_expecting(sizeof(Tile));
                params_.sources[tensor].fetch(shared_.tiles[tensor], window.batch, window.head, window.row, 0,
                                              shared_.landed[tensor]);
            }
        }

        // By all the block, before a tile's first use.
        CW_DEVICE Tile& land(int tensor) {
            shared_.landed[tensor].wait(parity_);
            if (const int rows = place_.window(tensor, piece_).rows; rows < size) {
                shared_.tiles[tensor].zero_from<threads>(rows);
                shared_sync();
            }
            return shared_.tiles[tensor];
        }

        CW_DEVICE void set_factors() {
            const int token = thread_index();
            if (token >= size) return;
            const int64_t at = place_.token_at(in_, piece_.begin + smaller(token, piece_.size - 1));
            const auto norms = in_.normalizes ? in_.norms[place_.head * in_.tokens() + at] : Vector<float, 2>{1, 1};
            shared_.decays.set(token, in_.decays_of(1, place_.head)[at], in_.decays_of(2, place_.head)[at], true);
            shared_.writes[token] = in_.decays_of(0, place_.head)[at] * norms[1];
            shared_.norms[0][token] = norms[0];
            shared_.norms[1][token] = norms[1];
        }

        template <bool Transposed = false>
        CW_DEVICE void read_own(Unit::Own (&operands)[fragments], Tile& tile) {
            CW_UNROLL
            for (int step = 0; step < fragments; ++step)
                operands[step] =
                    operand_of<Fragment>(Fragment::read_packed<Transposed>(tile, first_own(), step * fragment_size));
        }

        template <bool Adds>
        static CW_DEVICE void start_across(Row& sums, const Unit::Own (&own)[fragments], Tile& tile) {
            Unit::start_across<fragments, Adds>(sums, [&](int step) CW_INLINE_LAMBDA { return own[step]; }, tile);
        }

        // The sums become the gradient of q, or for dv of k, before its norm's.
        template <Tensor Reader>
        CW_DEVICE void take_as_later() {
            constexpr bool is_first = Reader == dout;
            Unit::Own own[fragments];
            read_own(own, land(Reader));
            Row products;
            Unit::start_along<fragments, false>(
                products, [&](int step) CW_INLINE_LAMBDA { return own[step]; },
                is_first ? land(written) : shared_.tiles[written]);
            Unit::await<0>(products);
            start_across<false>(sums_, own, is_first ? land(state) : shared_.tiles[state]);

            const auto lines = shared_.decays.own(first_own(), true, true);
            Lines factors = by_own<Fragment>(shared_.norms[is_first ? 0 : 1] + first_own());
            CW_UNROLL
            for (float& factor : factors.values) factor *= is_first ? in_.scale : -1;
            Unit::Own pairs[fragments];
            CW_UNROLL
            for (int column = 0; column < fragments; ++column) {
                pairs[column] = {};
                if (column <= wave()) {
                    const auto decays = shared_.decays.with(lines, column * fragment_size);
                    const auto writes = by_other<Fragment>(shared_.writes + column * fragment_size);
                    const Sums undecayed = make_sums<Fragment>([&](int element) CW_INLINE_LAMBDA {
                        return products[column][element] * writes[element] * factors[Fragment::slot(element)];
                    });
                    if (is_first && column == wave()) diagonal_ = diagonal_of<Fragment>(undecayed);
                    pairs[column] = Fragment::to_operand(times<Unit>(undecayed, decays));
                }
                Unit::put<false>(shared_.tiles[Reader], first_own(), column * fragment_size,
                                 bit_cast<Packed<Fragment>>(pairs[column]));
            }

            Unit::await<0>(sums_);
            CW_UNROLL
            for (int slot = 0; slot < Fragment::lines; ++slot) factors[slot] *= fast_exp2(-lines.high[slot]);
            for_each_element<Fragment, fragments>([&](int column, int element) CW_INLINE_LAMBDA {
                sums_[column][element] *= factors[Fragment::slot(element)];
            });
            start_across<true>(sums_, pairs, is_first ? land(k) : shared_.tiles[k]);
            Unit::await<0>(sums_);
            if (is_first) land(q);
        }

        // These two add to k's gradient, and return what they add times k.
        CW_DEVICE Lines take_leaving_state() {
            Unit::Own own[fragments];
            read_own(own, shared_.tiles[written]);
            Row part;
            start_across<false>(part, own, land(dstate));
            write_state_dot();
            const Lines highs = by_own<Fragment>(shared_.decays.high + first_own());
            Lines weights = by_own<Fragment>(shared_.writes + first_own());
            CW_UNROLL
            for (int slot = 0; slot < Fragment::lines; ++slot)
                weights[slot] *= fast_exp2(highs[slot] - shared_.decays.high[size - 1]);
            Unit::await<0>(part);
            return add(part, weights);
        }

        CW_DEVICE Lines take_as_earlier() {
            Unit::Own by_queries[fragments], by_keys[fragments];
            read_own<true>(by_queries, shared_.tiles[dout]);
            Row part;
            start_across<false>(part, by_queries, shared_.tiles[q]);
            read_own<true>(by_keys, shared_.tiles[dv]);
            Unit::await<0>(part);
            start_across<true>(part, by_keys, shared_.tiles[k]);
            Unit::await<0>(part);
            return add(part, {1, 1});
        }

        CW_DEVICE Lines add(const Row& part, const Lines& weights) {
            for_each_element<Fragment, fragments>([&](int column, int element) CW_INLINE_LAMBDA {
                sums_[column][element] += part[column][element] * weights[Fragment::slot(element)];
            });
            Lines products = dots(part, k);
            CW_UNROLL
            for (int slot = 0; slot < Fragment::lines; ++slot) products[slot] *= weights[slot];
            return products;
        }

        // Of each own token's row of `sums` with its q or k.
        CW_DEVICE Lines dots(const Row& sums, int tensor) {
            Lines parts[2] = {}; // two chains, as each addition waits for the one before it
            CW_UNROLL
            for (int column = 0; column < fragments; ++column) {
                const auto values =
                    read_sums<Fragment, false>(shared_.tiles[tensor], first_own(), column * fragment_size);
                CW_UNROLL
                for (int element = 0; element < Fragment::per_lane; ++element)
                    parts[element % 2][Fragment::slot(element)] += sums[column][element] * values[element];
            }
            return {line_sum<Fragment>(parts[0][0] + parts[1][0]), line_sum<Fragment>(parts[0][1] + parts[1][1])};
        }

        // Adds each token's pair with itself, which lies on neither side of any gate, and takes out the part along the
        // input, which a norm's gradient does not have. `along` is the sums times the input so far.
        template <Tensor Input>
        CW_DEVICE void finish(Lines along) {
            constexpr int side = Input == q ? 0 : 1;
            if constexpr (Input == q) {
                own_scores_ = row_products<Fragment>(shared_.tiles[q], shared_.tiles[k], first_own());
                CW_UNROLL
                for (float& value : diagonal_.values) value = line_sum<Fragment>(value);
            }
            const Lines norms = by_own<Fragment>(shared_.norms[side] + first_own());
            CW_UNROLL
            for (int slot = 0; slot < Fragment::lines; ++slot)
                along[slot] = in_.normalizes
                                  ? (along[slot] + diagonal_[slot] * own_scores_[slot]) * norms[slot] * norms[slot]
                                  : 0;
            const Matrix out =
                place_.rows_of(in_.sides[side].out, place_.head, piece_.begin, piece_.size).from(first_own());
            CW_UNROLL
            for (int column = 0; column < fragments; ++column) {
                if (column * fragment_size >= out.columns) break;
                const auto own = read_sums<Fragment, false>(shared_.tiles[Input], first_own(), column * fragment_size);
                const auto other =
                    read_sums<Fragment, false>(shared_.tiles[Input == q ? k : q], first_own(), column * fragment_size);
                const Sums gradient = make_sums<Fragment>([&](int element) CW_INLINE_LAMBDA {
                    const int slot = Fragment::slot(element);
                    return sums_[column][element] + diagonal_[slot] * other[element] - along[slot] * own[element];
                });
                Fragment::write_own(out.data + column * fragment_size * 2, static_cast<uint32_t>(out.row_bytes),
                                    Fragment::to_operand(gradient), out.rows);
            }
        }

        // The pairs that span the whole interval. Both tiles have one layout, so any order will do.
        CW_DEVICE void write_state_dot() {
            using Run = Vector<BFloat16, run_length>;
            if (piece_.size != place_.end - place_.begin) return;
            float sums[2] = {};
            CW_UNROLL
            for (unsigned first = 0; first < sizeof(Tile); first += threads * chunk_bytes) {
                const unsigned offset = first + thread_index() * chunk_bytes;
                const auto values = to_floats(load<Run>(shared_.tiles[state].bytes + offset));
                const auto gradients = to_floats(load<Run>(shared_.tiles[dstate].bytes + offset));
                CW_UNROLL
                for (int index = 0; index < run_length; ++index) sums[index % 2] += values[index] * gradients[index];
            }
            const float dot = lane_sum<32>(sums[0] + sums[1]) * fast_exp2(-shared_.decays.high[size - 1]);
            const int side = lane_index<32>();
            const int64_t item = int64_t{place_.interval} * in_.heads + place_.head;
            float* const out = in_.dots + item * 2 * gradient_waves + wave();
            if (side < 2) out[side * gradient_waves] = side == 0 ? dot : 0;
        }

        CW_DEVICE void write_term(int pass, int slot, const Vector<float, 2>& term) const {
            const int token = first_own() + own_line<Fragment>(slot);
            if (leads_line<Fragment>() && token < piece_.size)
                in_.terms_of(0, pass, place_.head)[place_.token_at(in_, piece_.begin + token)] = term;
        }

        const Params& params_;
        const Gradient& in_;
        SharedStorage& shared_;
        const Place& place_;
        const Piece& piece_;
        int parity_;
        Row sums_;
        Lines diagonal_{};   // each own token's pair with itself
        Lines own_scores_{}; // and its q . k
    };
};

} // namespace cw::recurrent
