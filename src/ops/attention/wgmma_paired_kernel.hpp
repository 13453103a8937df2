// Hopper's backward kernel for heads over 128. One warpgroup's registers cannot hold both dK and dV, so the two share
// 64 lines and divide the products. The first makes P, and hands it to the second, which makes dS:
//
//                  first                    second
//   owning keys    K Q^T, dV += P^T dO      V dO^T, dK += dS^T Q
//   owning queries Q K^T                    dO V^T, dQ += dS K
#pragma once

#include "ops/attention/wgmma_parts.hpp"

namespace cw::attention {

struct WgmmaPairedParams {
    TmaView own[2];
    TmaView other[2];
    Backward problem;
    Statistics statistics;
    TileQueue queue;
};

template <class T, int Size, int ValueSize, bool OwnsKeys>
struct WgmmaPairedKernel : WarpSpecialised<2> {
    using Params = WgmmaPairedParams;
    using Fragment = MmaFragment<T>;
    using Hooks = UntiledScores;
    static constexpr int lines = group_lines; // on either side
    static constexpr int stages = Size + ValueSize <= 320 ? 3 : 2;
    using Cursor = RingCursor<stages>;
    using Statistic = OtherStatistic<Fragment, lines>;

    struct Tiles {
        PanelTile<T, lines, Size> first;       // Q or K
        PanelTile<T, lines, ValueSize> second; // dO or V
    };

    struct SharedStorage {
        Tiles own;
        Tiles other[stages];
        PieceTile staging[consumer_waves];
        Floats4 probabilities[lines / 8][warpgroup_threads]; // each lane's, as it holds them
        Statistic statistics[stages][2];
        JobRing<Job> jobs;
        RingBarriers<stages, 1> ring;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        shared.jobs.initialize(consumer_waves);
        shared.ring.initialize(consumer_waves);
        specialise(
            wave(), [&]() CW_INLINE_LAMBDA { produce(params, shared, block); },
            [&](int wave) CW_INLINE_LAMBDA {
                wave < 4 ? consume<true>(params, shared, wave) : consume<false>(params, shared, wave - 4);
            });
    }

  private:
    static constexpr int posted_barrier = turn_barrier, taken_barrier = turn_barrier + 1;
    using Scores = FragmentRow<lines>;
    using Row = ScoreRow<Fragment, OwnsKeys, Hooks>;

    static CW_DEVICE void produce(const Params& params, SharedStorage& shared, int64_t block) {
        const Inputs& in = params.problem.in;
        Cursor cursor;
        post_jobs<lines, OwnsKeys>(
            shared.jobs, params.queue, in, block, sizeof(Tiles),
            [&](const Job& job, TransactionBarrier& posted) CW_INLINE_LAMBDA {
                const auto fetch = [&](const TmaView(&views)[2], Tiles& tiles, int head, int row,
                                       TransactionBarrier& done) CW_INLINE_LAMBDA {
                    views[0].fetch(tiles.first, job.place.batch, head, row, 0, done);
                    views[1].fetch(tiles.second, job.place.batch, head, row, 0, done);
                };
                fetch(params.own, shared.own, OwnsKeys ? in.key_head_of(job.place.head) : job.place.head,
                      (OwnsKeys ? job.keys : job.queries).first + job.place.tile * lines, posted);
                for_each_tile<OwnsKeys, lines>(in, job, [&](int head, int line, bool /*is_last*/) CW_INLINE_LAMBDA {
                    TransactionBarrier& filled =
                        shared.ring.acquire(cursor, sizeof(Tiles) + (OwnsKeys ? 2 * sizeof(Statistic) : 0));
                    fetch(params.other, shared.other[cursor.stage], OwnsKeys ? head : head / in.group,
                          (OwnsKeys ? job.queries : job.keys).first + line, filled);
                    if constexpr (OwnsKeys) {
                        const int64_t index = statistic_of(params, job, head, line);
                        Statistic(&statistics)[2] = shared.statistics[cursor.stage];
                        tma_load_bytes(&statistics[0], params.statistics.lse + index, sizeof(Statistic), filled);
                        tma_load_bytes(&statistics[1], params.statistics.delta + index, sizeof(Statistic), filled);
                    }
                    cursor.advance();
                });
            });
    }

    // `wave` counts within the warpgroup.
    template <bool IsFirst>
    static CW_DEVICE void consume(const Params& params, SharedStorage& shared, int wave) {
        const Backward& problem = params.problem;
        Cursor cursor;
        if (!IsFirst) group_arrive<consumer_threads>(taken_barrier);
        take_jobs(shared.jobs, [&](const Job& job) CW_INLINE_LAMBDA {
            FragmentRow<IsFirst ? ValueSize : Size> output = {};
            differentiate<IsFirst>(params, shared, job, wave, cursor, output);
            if constexpr (OwnsKeys || !IsFirst) {
                const Span own = OwnsKeys ? job.keys : job.queries;
                const View& view = IsFirst ? problem.dv : OwnsKeys ? problem.dk : problem.dq;
                const float factor = IsFirst ? 1 : problem.in.scale;
                write_gradient<T>(shared.staging[wave + (IsFirst ? 0 : 4)], output, factor,
                                  view.of(job.place.batch, job.place.head, own.first, own.room)
                                      .from(job.place.tile * lines + wave * fragment_size));
            }
        });
        if (IsFirst) group_sync<consumer_threads>(taken_barrier); // the last arrival
    }

    template <bool IsFirst, class Output>
    static CW_DEVICE void differentiate(const Params& params, SharedStorage& shared, const Job& job, int wave,
                                        Cursor& cursor, Output& output) {
        const Inputs& in = params.problem.in;
        const int own = job.place.tile * lines + wave * fragment_size;
        const Band band = Band::of<OwnsKeys>(in, job.queries, job.keys);
        const Span other = OwnsKeys ? job.queries : job.keys;
        const bool rows_follow = other.first + other.length < (OwnsKeys ? in.queries : in.keys).rows;
        if (job.seen.count() == 0) return shared.jobs.release();
        OwnStatistic<Fragment> owned; // the first needs lse, and the second delta
        if constexpr (!OwnsKeys)
            owned.read((IsFirst ? params.statistics.lse : params.statistics.delta) +
                       statistic_of(params, job, job.place.head, own));

        for_each_tile<OwnsKeys, lines>(in, job, [&](int head, int line, bool is_last) CW_INLINE_LAMBDA {
            Tiles& tiles = shared.other[cursor.stage];
            shared.ring.await(cursor);
            if (rows_follow && other.length - line < lines) {
                tiles.first.clear_from(other.length - line, IsFirst ? 0 : 1);
                tiles.second.clear_from(other.length - line, IsFirst ? 0 : 1);
            }
            const Row at{in, band, job.place.batch, head, own, line};
            const auto& statistic = either<OwnsKeys>(shared.statistics[cursor.stage][IsFirst ? 0 : 1], owned);
            Scores scores;
            start_scores(scores, either<IsFirst>(shared.own.first, shared.own.second), 0,
                         either<IsFirst>(tiles.first, tiles.second));
            await_product<0>(scores);
            if (is_last) shared.jobs.release(); // the next job's lines can be on their way
            if constexpr (IsFirst) {
                const float* const origins =
                    params.statistics.origin + statistic_of(params, job, head, OwnsKeys ? line : own);
                post_probabilities(shared, at, scores, statistic, origins);
            } else {
                take_probabilities(shared, at, scores, statistic);
            }
            if constexpr (OwnsKeys || !IsFirst) {
                OperandRow<lines> weights;
                to_operands<T>(weights, scores);
                start_weighted(output, weights, either<IsFirst>(tiles.second, tiles.first));
                await_product<0>(output);
            }
            shared.ring.release(cursor.stage);
            cursor.advance();
        });
    }

    template <class Lse>
    static CW_DEVICE void post_probabilities(SharedStorage& shared, const Row& at, Scores& scores, const Lse& lse,
                                             const float* origins) {
        NoTile no_bias;
        at.finish(scores, no_bias, 0);
        if (lse.any_has_origin()) at.subtract_origins(scores, origins);
        at.to_probabilities(scores, lse);
        group_sync<consumer_threads>(taken_barrier);
        CW_UNROLL
        for (int chunk = 0; chunk < lines / 8; ++chunk) {
            const float* const values = &flat(scores)[4 * chunk];
            store(&shared.probabilities[chunk][thread_among<warpgroup_threads>()],
                  Floats4{values[0], values[1], values[2], values[3]});
        }
        if (at.in.softcap.active()) post_through_cap(shared, at, scores, lse);
        group_arrive<consumer_threads>(posted_barrier);
    }

    // The other warpgroup has no lse, and needs P only as a factor of dS: so it gets P times the cap's derivative.
    template <class Lse>
    static CW_DEVICE void post_through_cap(SharedStorage& shared, const Row& at, const Scores& probabilities,
                                           const Lse& lse) {
        CW_UNROLL
        for (int column = 0; column < lines / fragment_size; ++column) {
            FragmentRow<fragment_size> terms;
            CW_UNROLL
            for (int element = 0; element < 8; ++element) terms[0][element] = probabilities[column][element];
            at.through_cap(terms, terms,
                           [&](int /*column*/, int element) CW_INLINE_LAMBDA { return lse(column, element); });
            CW_UNROLL
            for (int half = 0; half < 2; ++half) {
                const float* const values = &terms[0][4 * half];
                store(&shared.probabilities[2 * column + half][thread_among<warpgroup_threads>()],
                      Floats4{values[0], values[1], values[2], values[3]});
            }
        }
    }

    template <class Delta>
    static CW_DEVICE void take_probabilities(SharedStorage& shared, const Row& at, Scores& gradients,
                                             const Delta& delta) {
        Scores probabilities;
        group_sync<consumer_threads>(posted_barrier);
        CW_UNROLL
        for (int chunk = 0; chunk < lines / 8; ++chunk) {
            const auto values = load<Floats4>(&shared.probabilities[chunk][thread_among<warpgroup_threads>()]);
            CW_UNROLL
            for (int element = 0; element < 4; ++element) flat(probabilities)[4 * chunk + element] = values[element];
        }
        at.to_gradients(gradients, probabilities, delta);
        group_arrive<consumer_threads>(taken_barrier);
    }
};

} // namespace cw::attention
