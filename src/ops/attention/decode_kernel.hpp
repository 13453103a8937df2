// The forward kernel for a cache, which memory bounds while the queries are few. A block's lines are the queries of all
// the heads of a group, so K and V are read once; all the waves fetch them, as far ahead as there is room.
//
// A head over 256 is too wide for one wave. The waves then share their lines, and each takes a part of the columns:
// they add up their parts of the scores, all form the same softmax, and each weighs its own columns of V.
#pragma once

#include "ops/attention/cache_transfer.hpp"
#include "ops/attention/configuration.hpp"
#include "ops/attention/deal.hpp"
#include "ops/attention/packed_lines.hpp"
#include "ops/attention/softmax.hpp"
#include "ops/attention/span_walk.hpp"
#include "platform/device/next_launch.hpp"

namespace cw::attention {

struct DecodeParams {
    Forward problem;
    Deal deal;
};

// A configuration's `size` is that of one wave's part of the keys.
template <class Fragment, class Configuration>
struct DecodeKernel : Shape<Fragment, Configuration> {
    using S = Shape<Fragment, Configuration>;
    using Arch = typename S::Arch;
    using Params = DecodeParams;
    static constexpr int keys = S::other_lines;
    static constexpr int sharers = S::key_size / S::size;
    static constexpr int tile_lines = S::own_lines / sharers;
    static constexpr int wave_values = S::value_size / sharers;
    // MLA's values are the first columns of its keys.
    static constexpr bool is_latent = S::key_size > S::value_size;
    static constexpr bool transposes = !Fragment::reads_transposed;
    // A tile in flight needs a buffer of its own; one in registers does not.
    static constexpr int stages = all_have<Arch, feature::async_copy> ? S::async_stages : 1;
    static constexpr int ahead = larger(stages - 1, 1);
    static_assert(S::fragments == 1 && (sharers == 1 || sharers == S::waves));

    using Queries = OwnLines<S>;
    using Softmax = RunningSoftmax<Fragment>;
    using Output = typename Fragment::Sums[1][wave_values / fragment_size];
    using KeyTile = PaddedTile<Fragment, keys, S::key_size>;
    using ValueTile = std::conditional_t<transposes, PaddedTile<Fragment, S::value_size, keys>,
                                         std::conditional_t<is_latent, NoTile, KeyTile>>;
    using Walk = SpanWalk<Arch::wave_size, S::threads>;

    struct Stage {
        KeyTile k;
        ValueTile v;
    };

    struct SharedStorage {
        typename Queries::Home q;
        std::conditional_t<sharers == 1, NoTile, typename Fragment::Sums[S::waves][S::other_fragments][Arch::wave_size]>
            scores;
        typename Walk::Storage walk;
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
        Walk walk(params.problem.in, params.deal, static_cast<uint32_t>(block), shared.walk);
        CW_NO_UNROLL
        while (walk.advance(reread(params).problem.in, reread(params).deal)) {
            Output output = {};
            Softmax softmax;
            attend(params, shared, walk.job(), output, softmax);
            shared_sync();
            write(reread(params), shared, walk.job(), output, softmax);
        }
        const Params& again = reread(params);
        count_bad_inputs(again.problem.in, block * S::threads + thread_index(),
                         int64_t{again.deal.spans} * again.deal.lanes * S::threads);
    }

  private:
    // Often only one wave has lines. It differs from block to block, so that they use different schedulers.
    static CW_DEVICE int wave_line(const SpanJob& job) {
        return sharers > 1 ? 0 : (S::wave() + job.turn) % S::waves * fragment_size;
    }
    static CW_DEVICE int wave_part() { return sharers > 1 ? S::wave() : 0; }

    static CW_DEVICE GroupRows rows_of(const Params& params, const View& view, const SpanJob& job, int queries) {
        const Matrix first = view.of(job.batch, job.key_head * params.problem.in.group, job.queries.first, queries);
        return GroupRows::of(first, view.head_bytes, params.deal.group, job.first_line + wave_line(job));
    }

    // A step's keys and values, on their way to a stage.
    class Transfers {
      public:
        CW_DEVICE void send(Stage& stage, const CacheRows<keys>& k, [[maybe_unused]] const CacheRows<keys>& v) {
            auto [first, second] = destinations(stage);
            first_.send(first, k);
            second_.send(second, is_latent ? k : v);
        }

        CW_DEVICE void land(Stage& stage, cw_dtype dtype) {
            auto [first, second] = destinations(stage);
            if constexpr (stages > 1) wait_async_copies<Arch, ahead - 1>();
            if (is_float8(dtype)) {
                first_.widen(first, dtype);
                second_.widen(second, dtype);
            }
            first_.land(first, {});
            if constexpr (!transposes || is_latent) second_.land(second, {});
            if constexpr (transposes && is_latent) first_.land_transposed(stage.v, {});
            if constexpr (transposes && !is_latent) second_.land_transposed(stage.v, {});
        }

      private:
        // The keys and the values; or the latent columns and the rest of the keys.
        static constexpr int second_columns = is_latent ? S::key_size - S::value_size : S::value_size;
        struct Destinations {
            ColumnWindow<KeyTile, S::value_size> first;
            ColumnWindow<KeyTile, second_columns> second;
        };

        static CW_DEVICE Destinations destinations(Stage& stage) {
            if constexpr (is_latent || transposes) {
                return {{stage.k, 0}, {stage.k, S::value_size}};
            } else {
                return {{stage.k, 0}, {stage.v, 0}};
            }
        }

        CacheTransfer<Fragment, keys, S::value_size, S::threads, is_latent> first_;
        CacheTransfer<Fragment, keys, second_columns, S::threads, !is_latent, is_latent ? S::value_size : 0> second_;
    };

    static CW_DEVICE void attend(const Params& params, SharedStorage& shared, const SpanJob& job, Output& output,
                                 Softmax& softmax) {
        const Inputs& in = params.problem.in;
        const int first_key = job.steps.begin * keys;
        const Range wanted{job.seen.begin, smaller(job.seen.end, job.steps.end * keys)};
        if (first_key >= wanted.end) return;

        Transfers transfers;
        const int batch = job.batch;
        const char* const k = in.k.of(0, job.key_head).at(job.keys.first, 0);
        const char* const v = in.v.of(0, job.key_head).at(job.keys.first, 0);
        auto pages = StepPages<keys>::of(in.pages, batch, first_key, wanted);
        const auto send = [&](Stage& stage, int key) CW_INLINE_LAMBDA {
            if (key < wanted.end) {
                transfers.send(stage, {in.pages, pages, in.k, k, key, wanted.end},
                               {in.pages, pages, in.v, v, key, wanted.end});
                pages = StepPages<keys>::of(in.pages, batch, key + keys, wanted);
            }
            if constexpr (stages > 1) commit_async_copies<Arch>();
        };
        CW_NO_UNROLL
        for (int step = 0; step < ahead; ++step) send(shared.stage[step], first_key + step * keys);

        const Band band = Band::of<false>(in, job.queries, job.keys);
        const GroupRows own = rows_of(params, in.q, job, job.queries.length);
        const PackedLines<Fragment> lines(in, params.deal.group, batch, job.key_head, own.first,
                                          job.queries.room * in.group - own.first);
        const Queries q(shared.q, shared.start.passage, S::wave(), own.from(0, wave_part() * S::size));
        CW_NO_UNROLL
        for (int key = first_key, turn = 0; key < wanted.end; key += keys, turn = (turn + 1) % stages) {
            Stage& stage = shared.stage[turn];
            if constexpr (stages == 1) shared_sync();
            transfers.land(stage, in.k.first.dtype);
            shared_sync();
            send(shared.stage[(turn + ahead) % stages], key + ahead * keys);
            if (!lines.exist()) continue;

            typename S::Scores scores = {};
            ColumnWindow<KeyTile, S::size> own_keys{stage.k, wave_part() * S::size};
            add_scores<Fragment>(scores, q, own_keys);
            if constexpr (sharers > 1) add_other_parts(shared, scores);
            lines.finish(scores[0], band, key);
            Softmax::rescale(output[0], softmax.advance(scores[0], log2_e));
            if constexpr (is_latent && !transposes) {
                add_weighted<Fragment>(output, scores, stage.k, wave_part() * wave_values);
            } else {
                add_weighted<Fragment>(output, scores, stage.v, wave_part() * wave_values);
            }
        }
    }

    // Every wave adds in one order, so all get the same bits.
    static CW_DEVICE void add_other_parts(SharedStorage& shared, typename S::Scores& scores) {
        const int lane = lane_index<Arch::wave_size>();
        CW_UNROLL
        for (int column = 0; column < S::other_fragments; ++column)
            shared.scores[S::wave()][column][lane] = scores[0][column];
        shared_sync();
        CW_UNROLL
        for (int column = 0; column < S::other_fragments; ++column) {
            scores[0][column] = shared.scores[0][column][lane];
            CW_UNROLL
            for (int wave = 1; wave < S::waves; ++wave) {
                const auto part = shared.scores[wave][column][lane];
                CW_UNROLL
                for (int element = 0; element < Fragment::per_lane; ++element)
                    scores[0][column][element] += part[element];
            }
        }
    }

    static CW_DEVICE void write(const Params& params, SharedStorage& shared, const SpanJob& job, const Output& output,
                                const Softmax& softmax) {
        const auto& [in, o, lse, most_queries] = params.problem;
        const auto destination = [&](const View& whole, const View& slots) CW_INLINE_LAMBDA {
            if (job.slot < 0) return rows_of(params, whole, job, job.queries.room);
            const int rows = smaller(job.queries.room * in.group - job.first_line, tile_lines);
            return GroupRows::of(slots.of(job.slot, job.lane, 0, rows), 0, {1, 1, 0}, wave_line(job));
        };
        GroupRows statistics = destination(lse, params.deal.slots.lse);
        if (wave_part() != 0) statistics.rows = 0;
        const auto factors = softmax.finish(statistics, rows_of(params, in.sinks, job, job.queries.room), 1,
                                            scale_in(in.v_scale, job.batch, job.key_head));
        shared.staging[S::wave()].write(output[0], factors,
                                        destination(o, params.deal.slots.o).from(0, wave_part() * wave_values));
    }
};

} // namespace cw::attention
