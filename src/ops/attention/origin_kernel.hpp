// Mends the statistics of the queries whose log-sum-exp is far from zero, as under a finite mask or with huge scores.
// There the f32 has lost the logarithm beside the top score, so this kernel forms the scores again, with the bits that
// the backward kernels will get, and keeps the two apart. A block with no such query ends at once.
#pragma once

#include "ops/attention/plan.hpp"
#include "ops/attention/scores.hpp"
#include "ops/attention/slices.hpp"
#include "ops/attention/softmax.hpp"
#include "platform/device/next_launch.hpp"

namespace cw::attention {

struct OriginParams {
    Inputs in;
    View lse;
    Statistics statistics;
    Order order;
    float unit; // of the backward kernels' scores, which in.scale makes
};

struct OriginTiling : Defaults {
    static constexpr int size = 64;
    static constexpr int other_lines = 32;
    static constexpr bool tuned = false;
};

template <class Fragment>
struct OriginKernel : Shape<Fragment, OriginTiling> {
    using S = Shape<Fragment, OriginTiling>;
    using Arch = typename S::Arch;
    using Params = OriginParams;
    using Softmax = RunningSoftmax<Fragment>;
    using SharedStorage = Slices<S>;

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        admit_next_launch();
        const Place place = params.order.at(static_cast<uint32_t>(block));
        const Span queries = params.in.queries.of(place.batch);
        const int query = place.tile * S::own_lines;
        const Matrix lse = params.lse.of(place.batch, place.head, queries.first, queries.length).from(query);
        const int lane = lane_index<Arch::wave_size>();
        bool any = false;
        for (int row = lane; row < S::own_lines; row += Arch::wave_size) any |= is_far(lse, row);
        if (ballot(any) == 0) return;

        const Softmax softmax = weigh_keys(params, shared, place, queries);
        const int64_t first = params.statistics.index(params.in.queries, queries, place.batch, place.head) + query;
        CW_UNROLL
        for (int line = 0; line < Fragment::lines; ++line) {
            const float total = softmax.total(line);
            const int row = S::wave() * fragment_size + Fragment::own(lane, 2 * line);
            if (Fragment::other(lane, 0) != 0 || !is_far(lse, row)) continue;
            const View& sinks = params.in.sinks;
            Partial all{total == 0 ? -INFINITY : 0, total, 0};
            if (sinks.present())
                all.add({fmaf(-softmax.origin(line), params.unit, load<float>(sinks.of(0, place.head).data)), 1, 0});
            const float rest = rest_of(load<float>(lse.at(row, 0)), softmax.origin(line), params.unit, all);
            params.statistics.origin[first + row] = softmax.origin(line);
            params.statistics.lse[first + row] = Statistics::marked(rest, true);
        }
    }

  private:
    static CW_DEVICE bool is_far(const Matrix& lse, int row) {
        const float distance = row < lse.rows ? fabsf(load<float>(lse.at(row, 0))) : 0;
        return distance > far_score && distance != INFINITY;
    }

    // To base 2. An lse that is larger than its rounding explains covers more keys than this call has, and is obeyed.
    static CW_DEVICE float rest_of(float lse, float origin, float unit, const Partial& all) {
        constexpr float leaves_no_weight = 1024;
        const float given = fmaf(-origin, unit, lse) * log2_e;
        const float found = all.total == 0 ? leaves_no_weight : all.log_sum_exp() * log2_e;
        return fminf(given - found > 0x1p-21F * fabsf(lse) ? given : found, leaves_no_weight);
    }

    static CW_DEVICE Softmax weigh_keys(const Params& params, SharedStorage& shared, const Place& place,
                                        const Span& queries) {
        const Inputs& in = params.in;
        const Span keys = in.keys.of(place.batch);
        const Band band = Band::of<false>(in, queries, keys);
        const int query = place.tile * S::own_lines;
        const int line = S::wave() * fragment_size;
        const Range walk = band.seen_by(query, S::own_lines).tiles(S::other_lines);
        const Matrix q = in.q.of(place.batch, place.head, queries.first, queries.length);
        const Matrix k = in.k.of(place.batch, place.head / in.group, keys.first, keys.length);

        Softmax softmax;
        CW_NO_UNROLL
        for (int key = walk.begin * S::other_lines; key < walk.end * S::other_lines; key += S::other_lines) {
            typename S::Scores scores = {};
            if (in.bias_in_tiles) shared.bring_bias(in.bias.of(place.batch, place.head).from(query, key));
            shared.add_product(scores, q.from(query), k.from(key));
            const ScoreRow<Fragment, false, AnyScores> at{in, band, place.batch, place.head, query + line, key};
            at.finish(scores[0], shared.bias, line);
            softmax.advance(scores[0], params.unit * log2_e);
        }
        return softmax;
    }
};

// After gather_statistics; it then sums the sinks' gradients, which need them. `Fragment` must multiply as the backward
// kernels do, and `folds_scale` is theirs.
template <template <class> class Fragment>
void find_origins(const Queue& queue, const Backward& problem, const Statistics& statistics, bool folds_scale) {
    OriginParams params{problem.in, problem.lse, statistics,
                        make_order(queue.device, problem.in, OriginKernel<Fragment<Half>>::own_lines, false), 1};
    if (folds_scale) std::swap(params.unit, params.in.scale);
    dispatch_input_type(problem.in,
                        [&]<class T>(T) { launch<OriginKernel<Fragment<T>>>(queue, {params.order.count()}, params); });
    sum_sink_gradients(queue, problem, statistics, params.unit);
}

} // namespace cw::attention
