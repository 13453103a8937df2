// The forward kernel for a few queries on many keys, which memory bounds. A block's lines are the queries of all the
// heads of a group, so K and V are read once; all the waves fetch them, as far ahead as there is room.
#pragma once

#include "ops/attention/configuration.hpp"
#include "ops/attention/packed_lines.hpp"
#include "ops/attention/plan.hpp"
#include "ops/attention/softmax.hpp"
#include "platform/device/next_launch.hpp"

namespace cw::attention {

struct DecodeParams {
    Inputs in;
    View o; // of the splits, unless there is one and no head shares its keys
    View lse;
    bool writes_splits;
    uint32_t tiles;
    uint32_t splits;
};

template <class Fragment, class Configuration>
struct DecodeKernel : Shape<Fragment, Configuration> {
    using S = Shape<Fragment, Configuration>;
    using Arch = typename S::Arch;
    using Params = DecodeParams;
    using Queries = OwnLines<S>;
    using KeyTransfer = Transfer<Fragment, S::other_lines, S::size, S::threads, false, false, true>;
    using ValueTransfer = Transfer<Fragment, S::other_lines, S::size, S::threads, false, true, true>;
    using Softmax = RunningSoftmax<Fragment>;
    using Output = typename Fragment::Sums[1][S::size / fragment_size];
    // A tile in flight needs a buffer of its own; one in registers does not.
    static constexpr int stages = all_have<Arch, feature::async_copy> ? 4 : 1;
    static constexpr int ahead = larger(stages - 1, 1);
    static_assert(S::fragments == 1);

    struct Stage {
        typename KeyTransfer::Plain k;
        std::conditional_t<Fragment::reads_transposed, typename ValueTransfer::Plain,
                           PaddedTile<Fragment, S::size, S::other_lines>>
            v;
    };

    struct SharedStorage {
        typename Queries::Home q;
        union {
            Stage stage[stages];
            // The queries pass through the last stage, so that the first keys can be on their way.
            struct {
                std::conditional_t<stages == 1, NoTile, Stage[ahead]> filling;
                typename Queries::Passage passage;
            } start;
            FragmentStaging<Fragment> staging[S::waves];
        };
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        admit_next_launch();
        Output output = {};
        Softmax softmax;
        attend(params, shared, Job::of(params, static_cast<uint32_t>(block)), output, softmax);
        shared_sync();

        const Params& again = reread(params);
        const Inputs& in = again.in;
        const Job job = Job::of(again, static_cast<uint32_t>(block));
        const Span queries = in.queries.of(job.batch);
        const auto rows_of = [&](const View& view) CW_INLINE_LAMBDA {
            if (!again.writes_splits)
                return view.of(job.batch, job.key_head, queries.first, queries.room).from(job.line);
            return view
                .of(job.split * in.batches + job.batch, job.key_head * in.group, 0, in.group * in.queries.longest)
                .from(job.line);
        };
        const auto factors = softmax.finish(rows_of(again.lse), 1, 1);
        shared.staging[S::wave()].write(output[0], factors, rows_of(again.o));
        count_clamped(in, block * S::threads + thread_index(), in.batches);
    }

  private:
    struct Job {
        int batch;
        int split;
        int key_head;
        int line; // the wave's first

        // Neighbouring blocks read the same keys, or those that lie beside them when heads are interleaved.
        static CW_DEVICE Job of(const Params& params, uint32_t block) {
            const uint32_t pair = block / params.tiles, run = pair / params.in.key_heads;
            // Often only one wave has lines. It differs from block to block, so that they use different schedulers.
            const uint32_t turn = (S::wave() + block / S::waves + block) % S::waves;
            return {static_cast<int>(run / params.splits), static_cast<int>(run % params.splits),
                    static_cast<int>(pair % params.in.key_heads),
                    static_cast<int>(block % params.tiles * S::own_lines + turn * fragment_size)};
        }
    };

    static CW_DEVICE void attend(const Params& params, SharedStorage& shared, const Job& job, Output& output,
                                 Softmax& softmax) {
        const Inputs& in = params.in;
        const Span queries = in.queries.of(job.batch);
        const Span keys = in.keys.of(job.batch);
        const Band band = Band::of<false>(in, queries, keys);
        const Range walk = band.seen_by(0, queries.length).tiles(S::other_lines).share(job.split, params.splits);
        if (walk.count() == 0) return;

        const int end_key = smaller(keys.length, walk.end * S::other_lines);
        KeyTransfer key_transfer;
        ValueTransfer value_transfer;
        const auto rows_of = [&](const View& view, int key) CW_INLINE_LAMBDA {
            return view.of(job.batch, job.key_head, keys.first, end_key).from(key);
        };
        const auto send = [&](Stage& stage, int key) CW_INLINE_LAMBDA {
            if (key < end_key) {
                key_transfer.send(stage.k, rows_of(in.k, key));
                value_transfer.send(stage.v, rows_of(in.v, key));
            }
            if constexpr (stages > 1) commit_async_copies<Arch>();
        };
        CW_NO_UNROLL
        for (int step = 0; step < ahead; ++step) send(shared.stage[step], (walk.begin + step) * S::other_lines);

        const PackedLines<Fragment> lines(in, job.batch, job.key_head, job.line);
        const Queries q(shared.q, shared.start.passage, S::wave(), lines.queries(queries));
        CW_NO_UNROLL
        for (int key = walk.begin * S::other_lines, turn = 0; key < end_key;
             key += S::other_lines, turn = (turn + 1) % stages) {
            Stage& stage = shared.stage[turn];
            if constexpr (stages == 1) shared_sync();
            key_transfer.land(stage.k, rows_of(in.k, key));
            value_transfer.land_across(stage.v, rows_of(in.v, key));
            if constexpr (stages > 1) wait_async_copies<Arch, ahead - 1>();
            shared_sync();
            send(shared.stage[(turn + ahead) % stages], key + ahead * S::other_lines);
            if (!lines.exist()) continue;

            typename S::Scores scores = {};
            add_scores<Fragment>(scores, q, stage.k);
            lines.finish(scores[0], band, key);
            Softmax::rescale(output[0], softmax.advance(scores[0], log2_e));
            add_weighted<Fragment>(output, scores, stage.v);
        }
    }
};

} // namespace cw::attention
