// The forward kernel of Hopper. Two things keep the tensor cores busy during a softmax: a warpgroup's product with V
// runs one tile behind its scores, and the warpgroups take turns to start their products.
#pragma once

#include "ops/attention/softmax.hpp"
#include "ops/attention/wgmma_parts.hpp"

namespace cw::attention {

constexpr int most_fetchers = 4;

struct WgmmaForwardParams {
    TmaView q;
    TmaView k;
    TmaView v;
    TmaView bias;
    Forward problem;
    TileQueue queue;
    int box_keys; // of k and v
    int fetchers; // the waves that share a tile's boxes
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
        count_bad_inputs(params.problem.in, block * Shape::threads + thread_index(),
                         int64_t{params.queue.blocks} * Shape::threads);
        shared.jobs.initialize(consumer_waves + params.fetchers - 1);
        shared.k_ring.initialize(consumer_waves, params.fetchers);
        shared.v_ring.initialize(consumer_waves, params.fetchers);
        Shape::specialise(
            Shape::wave(), [&]() CW_INLINE_LAMBDA { produce(params, shared, block); },
            [&](int wave) CW_INLINE_LAMBDA { consume(params, shared, wave); },
            [&](int fetcher) CW_INLINE_LAMBDA { assist(params, shared, fetcher); });
    }

  private:
    // Beside the largest output, the registers hold only half of a direct bias on its way.
    static constexpr bool finishes_by_halves = ValueSize > 128 && !Hooks::folds_scale && !Hooks::has_bias;

    static CW_DEVICE void produce(const Params& params, SharedStorage& shared, int64_t block) {
        const Inputs& in = params.problem.in;
        Cursor cursor;
        post_jobs<own_lines, false, true>(
            shared.jobs, params.queue, in, block, sizeof(QueryTile),
            [&](const Job& job, TransactionBarrier& posted) CW_INLINE_LAMBDA {
                const Place& place = job.place;
                params.q.fetch(shared.q, place.batch, place.head, job.queries.first + place.tile * own_lines, 0,
                               posted);
                const int key_head = place.head / in.group;
                const Range walk = job.seen.tiles(Keys);
                CW_NO_UNROLL
                for (int key = walk.begin * Keys; key < walk.end * Keys; key += Keys, cursor.advance()) {
                    if (in.pages.present()) {
                        fetch_pages(params, shared, cursor, job, key_head, key, 0);
                        continue;
                    }
                    params.k.fetch(shared.k[cursor.stage], place.batch, key_head, job.keys.first + key, 0,
                                   start_stage(params, shared, cursor, job, key, sizeof(KeyTile)));
                    params.v.fetch(shared.v[cursor.stage], place.batch, key_head, job.keys.first + key, 0,
                                   shared.v_ring.acquire(cursor, sizeof(ValueTile)));
                }
            });
    }

    // Acquires a stage for `bytes` of keys, and sends any bias.
    static CW_DEVICE TransactionBarrier& start_stage(const Params& params, SharedStorage& shared, Cursor cursor,
                                                     const Job& job, int key, int bytes) {
        const bool biased = Hooks::has_bias && params.problem.in.bias_in_tiles;
        TransactionBarrier& filled = shared.k_ring.acquire(cursor, bytes + (biased ? sizeof(BiasTile) : 0));
        if constexpr (Hooks::has_bias) {
            const auto [batch, head, tile] = job.place;
            if (biased) params.bias.fetch(shared.bias[cursor.stage], batch, head, tile * own_lines, key, filled);
        }
        return filled;
    }

    // A thread takes over 100 cycles to send a box, so one alone cannot keep up with small pages.
    static CW_DEVICE void assist(const Params& params, SharedStorage& shared, int fetcher) {
        if (fetcher >= params.fetchers) return;
        Cursor cursor;
        take_jobs(shared.jobs, [&](const Job& job) CW_INLINE_LAMBDA {
            shared.jobs.release();
            const int key_head = job.place.head / params.problem.in.group;
            const Range walk = job.seen.tiles(Keys);
            CW_NO_UNROLL
            for (int key = walk.begin * Keys; key < walk.end * Keys; key += Keys, cursor.advance()) {
                if (elect_one()) fetch_pages(params, shared, cursor, job, key_head, key, fetcher);
                wave_sync();
            }
        });
    }

    // A fetcher's one or two boxes of a stage. Their pages are looked up while the stage is still in use. A box that is
    // not needed, or whose page does not exist, is asked for outside the tensor, and comes as zeros.
    static CW_DEVICE void fetch_pages(const Params& params, SharedStorage& shared, Cursor cursor, const Job& job,
                                      int key_head, int first_key, int fetcher) {
        static_assert(std::has_single_bit(unsigned{Keys}));
        constexpr int most_boxes = Keys / page_granule / most_fetchers;
        const PageTable& table = params.problem.in.pages;
        const int rows = larger(params.box_keys, Keys / most_fetchers), first_row = fetcher * rows;
        int pages[most_boxes], page_rows[most_boxes];
        CW_UNROLL
        for (int box = 0; box < most_boxes; ++box) {
            const int key = first_key + first_row + box * params.box_keys;
            const auto [column, row] = table.page_size.divide(key);
            const bool is_needed = key + params.box_keys > job.seen.begin && key < job.seen.end;
            pages[box] = is_needed ? table.at(job.place.batch, column) : -1;
            page_rows[box] = row;
        }
        const auto fetch = [&](const TmaView& view, auto& tile, TransactionBarrier& filled) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int box = 0; box < most_boxes; ++box) {
                const bool exists = table.has(pages[box]);
                if (box * params.box_keys < rows)
                    view.fetch(tile, exists ? pages[box] : 0, key_head, exists ? page_rows[box] : -Keys, 0, filled,
                               first_row + box * params.box_keys);
            }
        };
        const int key_bytes = rows * Size * sizeof(T);
        fetch(params.k, shared.k[cursor.stage],
              fetcher == 0 ? start_stage(params, shared, cursor, job, first_key, key_bytes)
                           : shared.k_ring.acquire(cursor, key_bytes));
        fetch(params.v, shared.v[cursor.stage], shared.v_ring.acquire(cursor, rows * ValueSize * sizeof(T)));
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
            const auto factors = softmax.finish(rows_of(problem.lse), rows_of(problem.in.sinks),
                                                Hooks::unit(problem.in), problem.in.dropout.gain);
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
