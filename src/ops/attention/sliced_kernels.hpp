// The kernels that take what no other does: f32, heads over 256, and any soft cap. A block gives 128 columns of one
// output, and forms the scores anew for them, in slices.
#pragma once

#include "ops/attention/backward_kernel.hpp"
#include "ops/attention/forward_kernel.hpp"
#include "ops/attention/slices.hpp"

namespace cw::attention {

constexpr int sliced_columns = 128;

CW_HOST_DEVICE int passes_over(const View& output) { return divide_up(output.first.columns, sliced_columns); }

// A step lies within one page.
struct SlicedForwardTiling : Defaults {
    static constexpr int size = 128;
    static constexpr int other_lines = page_granule;
    static constexpr bool tuned = false;
};

template <int WaveSize>
struct SlicedForwardKernel : Shape<F32Fragment<WaveSize>, SlicedForwardTiling> {
    using Fragment = F32Fragment<WaveSize>;
    using S = Shape<Fragment, SlicedForwardTiling>;
    using Params = ForwardParams;
    using Softmax = RunningSoftmax<Fragment>;

    union SharedStorage {
        Slices<S> slices;
        FragmentStaging<Fragment> staging[S::waves];
    };

    static CW_HOST_DEVICE int blocks_a_tile(const Params& params) {
        return larger(passes_over(params.o), 1) * params.splits;
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Inputs& in = params.in;
        const Place place = params.order.at(static_cast<uint32_t>(block / blocks_a_tile(params)));
        const auto part = static_cast<int>(block % blocks_a_tile(params));
        const int split = part % params.splits, first_column = part / params.splits * sliced_columns;
        const int key_head = place.head / in.group;
        const Span queries = in.queries.of(place.batch), keys = in.keys.of(place.batch);
        const Band band = Band::of<false>(in, queries, keys);
        const int query = place.tile * S::own_lines, line = S::wave() * fragment_size;
        const Range seen = band.seen_by(query, S::own_lines);
        const Range walk = seen.tiles(S::other_lines).share(split, params.splits);
        const Matrix q = in.q.of(place.batch, place.head, queries.first, queries.length).from(query);
        const float key_scale = scale_in(in.k_scale, place.batch, key_head);

        typename Fragment::Sums output[1][sliced_columns / fragment_size] = {};
        Softmax softmax;
        CW_NO_UNROLL
        for (int step = walk.begin; step < walk.end; ++step) {
            const int key = step * S::other_lines, page = in.pages.page_of(place.batch, key);
            const auto rows_of = [&](const View& view) CW_INLINE_LAMBDA {
                if (!in.pages.has(page)) return view.of(0, 0, 0, 0);
                return view.of(page, key_head, keys.first + in.pages.row_of(key), seen.end - key);
            };
            typename S::Scores scores = {};
            if (in.bias_in_tiles) shared.slices.bring_bias(in.bias.of(place.batch, place.head).from(query, key));
            shared.slices.add_product(scores, q, rows_of(in.k), step > walk.begin && q.columns <= S::size);
            for_each_element<Fragment, 1>([&](int column, int element)
                                              CW_INLINE_LAMBDA { scores[0][column][element] *= key_scale; });
            const ScoreRow<Fragment, false, AnyScores> at{in, band, place.batch, place.head, query + line, key};
            at.finish(scores[0], shared.slices.bias, line);
            Softmax::rescale(output[0], softmax.advance(scores[0], log2_e));
            at.weigh(scores[0]);
            shared.slices.add_weighted(output, scores, rows_of(in.v).from(0, first_column));
        }
        shared_sync();

        const auto results_in = [&](const View& view) CW_INLINE_LAMBDA {
            return view
                .of(split * in.batches + place.batch, place.head, params.splits > 1 ? 0 : queries.first, queries.room)
                .from(query + line);
        };
        Matrix lse = results_in(params.lse);
        if (first_column != 0) lse.rows = 0;
        const auto factors =
            softmax.finish(lse, results_in(in.sinks), 1, in.dropout.gain * scale_in(in.v_scale, place.batch, key_head));
        shared.staging[S::wave()].write(output[0], factors, results_in(params.o).from(0, first_column));
        count_bad_inputs(in, block * S::threads + thread_index(),
                         params.order.count() * blocks_a_tile(params) * S::threads);
    }
};

// With the slices of origin_kernel.hpp, so that both get the same bits.
struct SlicedBackwardTiling : Defaults {
    static constexpr int size = 64;
    static constexpr int other_lines = 32;
    static constexpr bool tuned = false;
};

// See backward_kernel.hpp for the two sides. Owning keys, the passes over dK's columns come first, then those over
// dV's.
template <class Fragment, bool OwnsKeys>
struct SlicedBackwardKernel : Shape<Fragment, SlicedBackwardTiling> {
    using S = Shape<Fragment, SlicedBackwardTiling>;
    using Params = BackwardParams;
    using Row = ScoreRow<Fragment, OwnsKeys, AnyScores>;
    using Output = typename Fragment::Sums[1][sliced_columns / fragment_size];

    union SharedStorage {
        Slices<S, OwnsKeys> slices;
        FragmentStaging<Fragment> staging[S::waves];
    };

    static CW_HOST_DEVICE int passes(const Backward& problem) {
        return OwnsKeys ? passes_over(problem.dk) + passes_over(problem.dv) : passes_over(problem.dq);
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Backward& problem = params.problem;
        const Inputs& in = problem.in;
        const Place place = params.order.at(static_cast<uint32_t>(block / passes(problem)));
        const auto pass = static_cast<int>(block % passes(problem));
        const bool gives_dv = OwnsKeys && pass >= passes_over(problem.dk);
        const int first_column = (pass - (gives_dv ? passes_over(problem.dk) : 0)) * sliced_columns;
        const Span queries = in.queries.of(place.batch), keys = in.keys.of(place.batch);
        const Band band = Band::of<OwnsKeys>(in, queries, keys);
        const int own = place.tile * S::own_lines, line = S::wave() * fragment_size;
        const Range walk = band.seen_by(own, S::own_lines).tiles(S::other_lines);
        const Range heads = OwnsKeys ? in.heads_of(place.head) : Range{place.head, place.head + 1};

        Output output = {};
        CW_NO_UNROLL
        for (int64_t step = 0; step < int64_t{heads.count()} * walk.count(); ++step) {
            const int head = heads.begin + static_cast<int>(step / walk.count());
            const int other = (walk.begin + static_cast<int>(step % walk.count())) * S::other_lines;
            const int query = OwnsKeys ? other : own, key = OwnsKeys ? own : other;
            const auto of_queries = [&](const View& view) CW_INLINE_LAMBDA {
                return view.of(place.batch, head, queries.first, queries.length).from(query);
            };
            const auto of_keys = [&](const View& view) CW_INLINE_LAMBDA {
                return view.of(place.batch, head / in.group, keys.first, keys.length).from(key);
            };
            const auto add_product = [&](typename S::Scores& sums, const View& by_queries,
                                         const View& by_keys) CW_INLINE_LAMBDA {
                const Matrix first = of_queries(by_queries), second = of_keys(by_keys);
                shared.slices.add_product(sums, OwnsKeys ? second : first, OwnsKeys ? first : second);
            };

            typename S::Scores scores = {}, gradients = {};
            if (in.bias_in_tiles) shared.slices.bring_bias(in.bias.of(place.batch, head).from(query, key));
            add_product(scores, in.q, in.k);
            if (!gives_dv) add_product(gradients, problem.d_o, in.v);
            const int64_t statistic = params.statistics.index(in.queries, queries, place.batch, head) + query;
            weigh(Row{in, band, place.batch, head, own + line, other}, shared, params.statistics,
                  statistic + (OwnsKeys ? 0 : line), scores, gradients, gives_dv);
            const Matrix rows = !OwnsKeys ? of_keys(in.k) : gives_dv ? of_queries(problem.d_o) : of_queries(in.q);
            shared.slices.add_weighted(output, gradients, rows.from(0, first_column));
        }
        shared_sync();

        const Span span = OwnsKeys ? keys : queries;
        const auto rows_of = [&](const View& view) CW_INLINE_LAMBDA {
            return view.of(place.batch, place.head, span.first, span.room).from(own + line, first_column);
        };
        shared.staging[S::wave()].write(output[0], gives_dv ? in.dropout.gain : in.scale,
                                        !OwnsKeys  ? rows_of(problem.dq)
                                        : gives_dv ? rows_of(problem.dv)
                                                   : rows_of(problem.dk));
    }

  private:
    // From the products, leaves in `gradients` what weighs the rows: dS before any cap, or for dV what dropout kept of
    // P.
    static CW_DEVICE void weigh(const Row& at, SharedStorage& shared, const Statistics& statistics, int64_t first,
                                typename S::Scores& scores, typename S::Scores& gradients, bool gives_dv) {
        const int lane = Row::fresh_lane();
        const auto reader = [&](const float* plane) CW_INLINE_LAMBDA {
            return [=](int column, int element) CW_INLINE_LAMBDA {
                return plane[first + (OwnsKeys ? column * fragment_size + Fragment::other(lane, element)
                                               : Fragment::own(lane, element))];
            };
        };
        typename S::Scores slopes;
        for_each_element<Fragment, S::other_fragments>([&](int column, int element) CW_INLINE_LAMBDA {
            // The square of the hyperbolic secant, which does not cancel in the tails. With no cap, 1.
            const float argument = at.in.softcap.active() ? scores[0][column][element] * at.in.softcap.inward : 0;
            const float decay = fast_exp2(-2 * log2_e * fabsf(argument));
            slopes[0][column][element] = 4 * decay * fast_reciprocal((1 + decay) * (1 + decay));
        });
        at.finish(scores[0], shared.slices.bias, S::wave() * fragment_size);
        at.subtract_origins(scores[0], statistics.origin + first);
        at.to_probabilities(scores[0], reader(statistics.lse));
        at.to_gradients(gradients[0], scores[0], reader(statistics.delta));
        for_each_element<Fragment, S::other_fragments>([&](int column, int element) CW_INLINE_LAMBDA {
            const float gradient = gradients[0][column][element];
            gradients[0][column][element] = gives_dv        ? scores[0][column][element]
                                            : gradient == 0 ? 0
                                                            : gradient * slopes[0][column][element];
        });
    }
};

} // namespace cw::attention
