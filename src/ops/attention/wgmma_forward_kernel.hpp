// The forward kernel of Hopper. Two things keep the tensor cores busy during a softmax: a warpgroup's product with V
// runs one tile behind its scores, and the warpgroups take turns to start their products.
#pragma once

#include "ops/attention/softmax.hpp"
#include "ops/attention/wgmma_parts.hpp"

namespace cw::attention {

struct WgmmaForwardParams {
    TmaView q;
    TmaView k;
    TmaView v;
    TmaView bias;
    Forward problem;
    TileQueue queue;
};

template <class T, int Size, int Keys, int Stages, class Hooks, int Groups, int ValueSize>
struct WgmmaForwardKernel : WgmmaGroups<Groups> {
    using Shape = WgmmaGroups<Groups>;
    using Shape::consumer_waves;
    using Shape::own_lines;
    using Params = WgmmaForwardParams;
    using Fragment = MmaFragment<T>;
    using Softmax = RunningSoftmax<Fragment>;
    using Cursor = RingCursor<Stages>;
    using QueryTile = PanelTile<T, own_lines, Size>;
    using KeyTile = PanelTile<T, Keys, Size>;
    using ValueTile = PanelTile<T, Keys, ValueSize>;
    using BiasTile = std::conditional_t<Hooks::has_bias, PanelTile<T, own_lines, Keys>, NoTile>;

    struct SharedStorage {
        QueryTile q;
        KeyTile k[Stages];
        ValueTile v[Stages];
        BiasTile bias[Stages]; // arrives with K
        PieceTile staging[consumer_waves];
        JobRing<Job> jobs;
        RingBarriers<Stages, 1> k_ring;
        RingBarriers<Stages, 1> v_ring;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        count_clamped(params.problem.in, block * Shape::threads + thread_index(),
                      int64_t{params.queue.blocks} * Shape::threads);
        shared.jobs.initialize(consumer_waves);
        shared.k_ring.initialize(consumer_waves);
        shared.v_ring.initialize(consumer_waves);
        Shape::specialise(
            Shape::wave(), [&]() CW_INLINE_LAMBDA { produce(params, shared, block); },
            [&](int wave) CW_INLINE_LAMBDA { consume(params, shared, wave); });
    }

  private:
    // Beside the largest output, the registers hold only half of a direct bias on its way.
    static constexpr bool finishes_by_halves = ValueSize > 128 && !Hooks::folds_scale && !Hooks::has_bias;

    static CW_DEVICE void produce(const Params& params, SharedStorage& shared, int64_t block) {
        const Inputs& in = params.problem.in;
        const bool biased = Hooks::has_bias && in.bias_in_tiles;
        Cursor cursor;
        post_jobs<own_lines, false>(
            shared.jobs, params.queue, in, block, sizeof(QueryTile),
            [&](const Job& job, TransactionBarrier& posted) CW_INLINE_LAMBDA {
                const Place& place = job.place;
                const int query = place.tile * own_lines;
                const int key_head = place.head / in.group;
                params.q.fetch(shared.q, place.batch, place.head, job.queries.first + query, 0, posted);

                const Range walk = job.seen.tiles(Keys);
                CW_NO_UNROLL
                for (int key = walk.begin * Keys; key < walk.end * Keys; key += Keys, cursor.advance()) {
                    TransactionBarrier& filled =
                        shared.k_ring.acquire(cursor, sizeof(KeyTile) + (biased ? sizeof(BiasTile) : 0));
                    params.k.fetch(shared.k[cursor.stage], place.batch, key_head, job.keys.first + key, 0, filled);
                    if constexpr (Hooks::has_bias) {
                        if (biased)
                            params.bias.fetch(shared.bias[cursor.stage], place.batch, place.head, query, key, filled);
                    }
                    params.v.fetch(shared.v[cursor.stage], place.batch, key_head, job.keys.first + key, 0,
                                   shared.v_ring.acquire(cursor, sizeof(ValueTile)));
                }
            });
    }

    static CW_DEVICE void await_turn(int group) { group_sync<2 * warpgroup_threads>(turn_barrier + group); }
    static CW_DEVICE void pass_turn(int group) {
        group_arrive<2 * warpgroup_threads>(turn_barrier + (group == Groups - 1 ? 0 : group + 1));
    }

    static CW_DEVICE void consume(const Params& params, SharedStorage& shared, int wave) {
        const Forward& problem = params.problem;
        Cursor cursor;
        if (wave / 4 == Groups - 1) pass_turn(Groups - 1);
        take_jobs(shared.jobs, [&](const Job& job) CW_INLINE_LAMBDA {
            FragmentRow<ValueSize> output = {};
            Softmax softmax;
            attend(problem.in, shared, job, wave, cursor, output, softmax);

            const auto rows_of = [&](const View& view) CW_INLINE_LAMBDA {
                return view.of(job.place.batch, job.place.head, job.queries.first, job.queries.room)
                    .from(job.place.tile * own_lines + wave * fragment_size);
            };
            const auto factors = softmax.finish(rows_of(problem.lse), Hooks::unit(problem.in), problem.in.dropout.gain);
            write_rows<T>(shared.staging[wave], output, factors, rows_of(problem.o));
        });
        if (wave / 4 == 0) await_turn(0); // the last turn that was passed
    }

    static CW_DEVICE void attend(const Inputs& in, SharedStorage& shared, const Job& job, int wave, Cursor& cursor,
                                 FragmentRow<ValueSize>& output, Softmax& softmax) {
        const int group = wave / 4;
        const int query = job.place.tile * own_lines;
        const Band band = Band::of<false>(in, job.queries, job.keys);
        const Range walk = job.seen.tiles(Keys);
        if (walk.count() == 0) return shared.jobs.release();

        FragmentRow<Keys> scores;
        OperandRow<Keys> weights;
        const auto start_next_scores = [&]() CW_INLINE_LAMBDA {
            await_turn(group);
            start_scores(scores, shared.q, group, shared.k[cursor.stage]);
        };
        const auto weigh = [&](int tile) CW_INLINE_LAMBDA {
            const ScoreRow<Fragment, false, Hooks> at{
                in, band, job.place.batch, job.place.head, query + wave * fragment_size, tile * Keys};
            if constexpr (!Hooks::has_bias) shared.k_ring.release(cursor.stage);
            if constexpr (finishes_by_halves) {
                auto& halves = reinterpret_cast<FragmentRow<Keys / 2>(&)[2]>(scores);
                CW_UNROLL
                for (int half = 0; half < 2; ++half) at.moved(half * Keys / 2).finish(halves[half], shared.bias[0], 0);
            } else {
                at.finish(scores, shared.bias[cursor.stage], wave * fragment_size);
            }
            if constexpr (Hooks::has_bias) shared.k_ring.release(cursor.stage);
            const auto shrink = softmax.advance(scores, Hooks::unit(in) * log2_e);
            at.weigh(scores);
            pin_registers(flat(scores));
            // Waiting here also puts a branch after the softmax. Without one the assembler moves the wait for the
            // product with V above it, and nothing overlaps.
            cursor.advance();
            if (tile + 1 < walk.end) shared.k_ring.await(cursor);
            return shrink;
        };

        Cursor behind = cursor; // of V
        shared.k_ring.await(cursor);
        start_next_scores();
        pass_turn(group);
        await_product<0>(scores);
        auto shrink = weigh(walk.begin);
        to_operands<T>(weights, scores);

        CW_NO_UNROLL
        for (int tile = walk.begin + 1; tile < walk.end; ++tile) {
            start_next_scores();
            Softmax::rescale(output, shrink);
            shared.v_ring.await(behind);
            start_weighted(output, weights, shared.v[behind.stage]);
            pass_turn(group);

            await_product<1>(scores);
            shrink = weigh(tile);
            await_product<0>(output);
            shared.v_ring.release(behind.stage);
            behind.advance();
            to_operands<T>(weights, scores);
        }
        shared.jobs.release();

        Softmax::rescale(output, shrink);
        shared.v_ring.await(behind);
        const int last_rows = job.keys.length - (walk.end - 1) * Keys;
        if (last_rows < Keys && job.keys.first + job.keys.length < in.keys.rows)
            shared.v[behind.stage].clear_from(last_rows, group);
        start_weighted(output, weights, shared.v[behind.stage]);
        await_product<0>(output);
        shared.v_ring.release(behind.stage);
    }
};

} // namespace cw::attention
