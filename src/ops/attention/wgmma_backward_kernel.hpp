// The backward kernel of Hopper, which like the portable one runs once owning keys and once owning queries.
//
// With atomics the second run is not needed: the run that owns keys passes dS through shared memory, multiplies it by
// K, and adds that to an f32 copy of dQ. That is five products a tile instead of seven.
#pragma once

#include "ops/attention/wgmma_parts.hpp"
#include "platform/device/compiler_age.hpp"

namespace cw::attention {

enum class Gradients : uint8_t { queries, keys, all };

// The f32 copy of dQ. A tile of 64 queries is kept in the order of the registers that hold it, so additions coalesce.
struct QuerySums {
    static constexpr int size = 128;
    static constexpr int lines = 64;

    float* values;

    // `statistic` is the index of the tile's first query. This thread's later chunks are `chunk_step` apart.
    static constexpr int chunk_step = 4 * WgmmaShape::consumer_threads;
    [[nodiscard]] CW_DEVICE float* first_chunk(int64_t statistic) const {
        return values + statistic * size + 4 * thread_index();
    }
};

struct WgmmaBackwardParams {
    TmaView own[2];
    TmaView other[2];
    TmaView bias;
    Backward problem;
    Statistics statistics;
    QuerySums query_sums;
    TileQueue queue;
};

template <class T, int Size, class Hooks, Gradients Which>
struct WgmmaBackwardKernel : WgmmaShape {
    using Params = WgmmaBackwardParams;
    using Fragment = MmaFragment<T>;
    static constexpr bool owns_keys = Which != Gradients::queries;
    static constexpr bool adds_to_dq = Which == Gradients::all;
    // A product of 64 columns takes all the bandwidth of shared memory, so tiles are wider where there is room.
    static constexpr int other_lines = Hooks::has_bias || (owns_keys && Size == 128) ? 64 : 128;
    static constexpr int stages = Size == 64 ? 4 : (Hooks::has_bias || !owns_keys ? 2 : 3);
    // An older compiler has no registers for what it would work out from the wave's index before the loop.
    static constexpr bool finds_wave_again = compiler_is_older && Hooks::has_bias && owns_keys;
    using Cursor = RingCursor<stages>;
    static_assert(!adds_to_dq || (Size == QuerySums::size && other_lines == QuerySums::lines));

    using OwnTile = PanelTile<T, own_lines, Size>;
    using OtherTile = PanelTile<T, other_lines, Size>;
    using BiasTile =
        std::conditional_t<Hooks::has_bias,
                           PanelTile<T, owns_keys ? other_lines : own_lines, owns_keys ? own_lines : other_lines>,
                           NoTile>;
    using GradientTile = PanelTile<T, own_lines, other_lines>;
    using Statistic = OtherStatistic<Fragment, other_lines>;

    struct SharedStorage {
        OwnTile own[2];
        OtherTile other[stages][2];
        BiasTile bias[stages];
        std::conditional_t<adds_to_dq, GradientTile, NoTile> gradients[2];
        Statistic statistics[stages][2];
        PieceTile staging[consumer_waves];
        JobRing<Job> jobs;
        RingBarriers<stages, 1> ring;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        shared.jobs.initialize(consumer_waves);
        shared.ring.initialize(consumer_waves);
        specialise(
            wave(), [&]() CW_INLINE_LAMBDA { produce(params, shared, block); },
            [&](int wave) CW_INLINE_LAMBDA { consume(params, shared, wave); });
    }

  private:
    static CW_DEVICE void produce(const Params& params, SharedStorage& shared, int64_t block) {
        const Inputs& in = params.problem.in;
        const bool biased = Hooks::has_bias && in.bias_in_tiles;
        const int bytes =
            2 * sizeof(OtherTile) + (biased ? sizeof(BiasTile) : 0) + (owns_keys ? 2 * sizeof(Statistic) : 0);
        Cursor cursor;
        post_jobs<own_lines, owns_keys>(
            shared.jobs, params.queue, in, block, sizeof shared.own,
            [&](const Job& job, TransactionBarrier& posted) CW_INLINE_LAMBDA {
                const int batch = job.place.batch;
                const int own = job.place.tile * own_lines;
                const int first_own = (owns_keys ? job.keys : job.queries).first;
                const int first_other = (owns_keys ? job.queries : job.keys).first;
                const int own_head = owns_keys ? in.key_head_of(job.place.head) : job.place.head;
                params.own[0].fetch(shared.own[0], batch, own_head, first_own + own, 0, posted);
                params.own[1].fetch(shared.own[1], batch, own_head, first_own + own, 0, posted);

                for_each_tile<owns_keys, other_lines>(
                    in, job, [&](int head, int line, bool /*is_last*/) CW_INLINE_LAMBDA {
                        TransactionBarrier& filled = shared.ring.acquire(cursor, bytes);
                        const int other_head = owns_keys ? head : head / in.group;
                        params.other[0].fetch(shared.other[cursor.stage][0], batch, other_head, first_other + line, 0,
                                              filled);
                        params.other[1].fetch(shared.other[cursor.stage][1], batch, other_head, first_other + line, 0,
                                              filled);
                        if constexpr (Hooks::has_bias) {
                            if (biased)
                                params.bias.fetch(shared.bias[cursor.stage], batch, head, owns_keys ? line : own,
                                                  owns_keys ? own : line, filled);
                        }
                        if constexpr (owns_keys) {
                            const int64_t index = statistic_of(params, job, head, line);
                            tma_load_bytes(&shared.statistics[cursor.stage][0], params.statistics.lse + index,
                                           sizeof(Statistic), filled);
                            tma_load_bytes(&shared.statistics[cursor.stage][1], params.statistics.delta + index,
                                           sizeof(Statistic), filled);
                        }
                        cursor.advance();
                    });
            });
    }

    static CW_DEVICE void consume(const Params& params, SharedStorage& shared, int wave) {
        const Backward& problem = params.problem;
        Cursor cursor;
        int steps = 0;
        take_jobs(shared.jobs, [&](const Job& job) CW_INLINE_LAMBDA {
            FragmentRow<Size> first_output = {};
            FragmentRow<Size> second_output = {};
            differentiate(params, shared, job, wave, cursor, steps, first_output, second_output);

            const Span own = owns_keys ? job.keys : job.queries;
            const int writer = fresh_wave();
            const auto write = [&](FragmentRow<Size>& sums, float factor, const View& view) CW_INLINE_LAMBDA {
                const Matrix rows = view.of(job.place.batch, job.place.head, own.first, own.room)
                                        .from(job.place.tile * own_lines + writer * fragment_size);
                if constexpr (owns_keys) return write_gradient<T>(shared.staging[writer], sums, factor, rows);
                write_rows<T>(shared.staging[writer], sums, {factor, factor}, rows);
            };
            write(first_output, problem.in.scale, owns_keys ? problem.dk : problem.dq);
            if constexpr (owns_keys) write(second_output, problem.in.dropout.gain, problem.dv);
        });
    }

    static CW_DEVICE void differentiate(const Params& params, SharedStorage& shared, const Job& job, int own_wave,
                                        Cursor& cursor, int& steps, FragmentRow<Size>& first_output,
                                        FragmentRow<Size>& second_output) {
        const Inputs& in = params.problem.in;
        const int own = job.place.tile * own_lines;
        const Band band = Band::of<owns_keys>(in, job.queries, job.keys);
        const Span other = owns_keys ? job.queries : job.keys;
        const bool rows_follow = other.first + other.length < (owns_keys ? in.queries : in.keys).rows;
        if (job.seen.count() == 0) return shared.jobs.release();
        OwnStatistic<Fragment> lse;
        OwnStatistic<Fragment> delta;
        if constexpr (!owns_keys) {
            const int64_t index = statistic_of(params, job, job.place.head, own + own_wave * fragment_size);
            lse.read(params.statistics.lse + index);
            delta.read(params.statistics.delta + index);
        }

        for_each_tile<owns_keys, other_lines>(in, job, [&](int head, int line, bool is_last) CW_INLINE_LAMBDA {
            const int wave = finds_wave_again ? fresh_wave() : own_wave, group = wave / 4;
            const int stage = cursor.stage;
            OtherTile(&tiles)[2] = shared.other[stage];
            shared.ring.await(cursor);
            if (rows_follow && other.length - line < other_lines) {
                tiles[0].clear_from(other.length - line, group);
                if constexpr (owns_keys) tiles[1].clear_from(other.length - line, group);
            }

            FragmentRow<other_lines> scores;
            FragmentRow<other_lines> gradients;
            start_scores(scores, shared.own[0], group, tiles[0]);
            start_scores(gradients, shared.own[1], group, tiles[1]);
            const ScoreRow<Fragment, owns_keys, Hooks> at{in,  band, job.place.batch, head, own + wave * fragment_size,
                                                          line};
            const bool has_origins = either<owns_keys>(shared.statistics[stage][0], lse).any_has_origin();
            await_product<1>(scores);
            at.finish(scores, shared.bias[stage], wave * fragment_size);
            if (has_origins) {
                const int query = owns_keys ? line : at.first_own;
                at.subtract_origins(scores, params.statistics.origin + statistic_of(params, job, head, query));
            }
            at.to_probabilities(scores, either<owns_keys>(shared.statistics[stage][0], lse));
            pin_registers(flat(scores));
            shared.ring.await(cursor); // passes at once, but its branch keeps the next wait below the exponentials
            await_product<0>(gradients);
            if (!adds_to_dq && is_last) shared.jobs.release(); // the next job's lines can be on their way
            at.to_gradients(gradients, scores, either<owns_keys>(shared.statistics[stage][1], delta));
            at.through_cap(gradients, scores, either<owns_keys>(shared.statistics[stage][0], lse));

            OperandRow<other_lines> weights[2];
            to_operands<T>(weights[0], gradients);
            if constexpr (owns_keys) to_operands<T>(weights[1], scores);
            if constexpr (adds_to_dq) post_gradients(shared.gradients[steps % 2], weights[0], wave);
            start_weighted(first_output, weights[0], tiles[0]);
            if constexpr (owns_keys) start_weighted(second_output, weights[1], tiles[1]);
            [[maybe_unused]] FragmentRow<panel_outer> dq;
            if constexpr (adds_to_dq) start_dq(dq, shared.gradients[steps++ % 2], shared.own[0], group);

            await_product<0>(first_output);
            if constexpr (owns_keys) pin_registers(flat(second_output));
            shared.ring.release(stage);
            cursor.advance();
            if constexpr (adds_to_dq)
                add_to_dq(params.query_sums.first_chunk(statistic_of(params, job, head, line)), dq);
        });
        if (adds_to_dq) shared.jobs.release();
    }

    static CW_DEVICE void post_gradients(GradientTile& tile, const OperandRow<other_lines>& gradients, int wave) {
        const int lane = lane_index<32>();
        CW_UNROLL
        for (int column = 0; column < other_lines / fragment_size; ++column) {
            store_matrices(
                tile.at(wave * fragment_size + lane % fragment_size, column * fragment_size + lane / fragment_size * 8),
                gradients[column]);
        }
        fence_for_async_reads();
    }

    // Each warpgroup takes one panel of K's columns, and the keys of both.
    static CW_DEVICE void start_dq(FragmentRow<panel_outer>& sums, const GradientTile& gradients, const OwnTile& k,
                                   int group) {
        const uint64_t first_gradient = gradients.descriptor();
        const uint64_t first_key = k.descriptor(0, group);
        group_sync<consumer_threads>(turn_barrier);
        wgmma_fence();
        CW_UNROLL
        for (int step = 0; step < own_lines / fragment_size; ++step) {
            wgmma<T, T, panel_outer, true, true>(flat(sums), first_gradient + gradients.down(step),
                                                 first_key + k.down(step), step > 0);
        }
        wgmma_commit();
    }

    static CW_DEVICE void add_to_dq(float* first_chunk, FragmentRow<panel_outer>& sums) {
        pin_registers(flat(sums));
        CW_UNROLL
        for (int chunk = 0; chunk < panel_outer / 8; ++chunk) {
            const float* const values = &sums[chunk / 2][chunk % 2 * 4];
            atomic_add_chunk(first_chunk + chunk * QuerySums::chunk_step, {values[0], values[1], values[2], values[3]});
        }
    }
};

// Scales and rounds a tile of QuerySums into dQ.
template <class T>
struct FinishQuerySums : KernelDefaults {
    using Arch = Hopper;
    static constexpr int threads = WgmmaShape::consumer_threads;

    struct Params {
        View dq;
        Spans queries;
        Statistics statistics;
        QuerySums sums;
        Order order;
        float scale;
    };

    struct SharedStorage {
        PieceTile staging[WgmmaShape::consumer_waves];
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const auto [batch, head, tile] = params.order.at(static_cast<uint32_t>(block));
        const Span queries = params.queries.of(batch);
        const int query = tile * QuerySums::lines;
        const float* const first =
            params.sums.first_chunk(params.statistics.index(params.queries, queries, batch, head) + query);
        FragmentRow<panel_outer> sums;
        CW_UNROLL
        for (int chunk = 0; chunk < panel_outer / 8; ++chunk) {
            const auto values = load_streaming<Floats4>(first + chunk * QuerySums::chunk_step);
            CW_UNROLL
            for (int element = 0; element < 4; ++element) sums[chunk / 2][chunk % 2 * 4 + element] = values[element];
        }
        const int wave = wave_index<32>();
        write_rows<T>(shared.staging[wave], sums, {params.scale, params.scale},
                      params.dq.of(batch, head).from(query + wave % 4 * fragment_size, wave / 4 * panel_outer));
    }
};

} // namespace cw::attention
