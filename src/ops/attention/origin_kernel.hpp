// Mends the statistics of the queries whose log-sum-exp is far from zero, as under a finite mask or with huge scores.
// There the f32 has lost the logarithm beside the top score, so this kernel forms the scores again, with the bits that
// the backward kernels will get, and keeps the two apart. A block with no such query ends at once.
//
// The product goes in slices of 64 columns, so one kernel serves every head size.
#pragma once

#include "ops/attention/configuration.hpp"
#include "ops/attention/plan.hpp"
#include "ops/attention/scores.hpp"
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
    using QueryTransfer = Transfer<Fragment, S::own_lines, S::size, S::threads, true>;
    using KeyTransfer = Transfer<Fragment, S::other_lines, S::size, S::threads, true>;
    using BiasTransfer = Transfer<Fragment, S::own_lines, S::other_lines, S::threads, true>;

    struct SharedStorage {
        typename QueryTransfer::Plain q;
        typename KeyTransfer::Plain k;
        typename BiasTransfer::Plain bias;
    };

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
            const float rest = rest_of(load<float>(lse.at(row, 0)), softmax.origin(line), params.unit, total);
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
    static CW_DEVICE float rest_of(float lse, float origin, float unit, float total) {
        constexpr float leaves_no_weight = 1024;
        const float given = fmaf(-origin, unit, lse) * log2_e;
        const float found = total == 0 ? leaves_no_weight : fast_log2(total);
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
        const auto own = [&](int /*row*/, int step)
                             CW_INLINE_LAMBDA { return Fragment::read_own(shared.q, line, step * fragment_size); };

        Softmax softmax;
        CW_NO_UNROLL
        for (int key = walk.begin * S::other_lines; key < walk.end * S::other_lines; key += S::other_lines) {
            typename S::Scores scores = {};
            CW_NO_UNROLL
            for (int column = 0; column < larger(q.columns, 1); column += S::size) {
                const Matrix bias = in.bias.of(place.batch, place.head).from(query, key);
                fetch(shared, q.from(query, column), k.from(key, column), bias, in.bias_in_tiles && column == 0);
                add_scores<Fragment>(scores, own, shared.k);
            }
            const ScoreRow<Fragment, false, AnyScores> at{in, band, place.batch, place.head, query + line, key};
            at.finish(scores[0], shared.bias, line);
            softmax.advance(scores[0], params.unit * log2_e);
        }
        return softmax;
    }

    static CW_DEVICE void fetch(SharedStorage& shared, const Matrix& q, const Matrix& k, const Matrix& bias,
                                bool with_bias) {
        QueryTransfer query_transfer;
        KeyTransfer key_transfer;
        BiasTransfer bias_transfer;
        shared_sync();
        query_transfer.send(shared.q, q);
        key_transfer.send(shared.k, k);
        if (with_bias) bias_transfer.send(shared.bias, bias);
        query_transfer.land(shared.q, q);
        key_transfer.land(shared.k, k);
        if (with_bias) bias_transfer.land(shared.bias, bias);
        await_transfers<Arch>();
        shared_sync();
    }
};

// After gather_statistics. `Fragment` must multiply as the backward kernels do, and `folds_scale` is theirs.
template <template <class> class Fragment>
void find_origins(const Queue& queue, const Backward& problem, const Statistics& statistics, bool folds_scale) {
    OriginParams params{problem.in, problem.lse, statistics,
                        make_order(queue.device, problem.in, OriginKernel<Fragment<Half>>::own_lines, false), 1};
    if (folds_scale) std::swap(params.unit, params.in.scale);
    dispatch_input_type(problem.in,
                        [&]<class T>(T) { launch<OriginKernel<Fragment<T>>>(queue, {params.order.count()}, params); });
}

} // namespace cw::attention
