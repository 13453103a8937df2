// What Hopper's kernels share. They are persistent: the producer takes tiles from a queue, and posts each as a job.
#pragma once

#include "ops/attention/plan.hpp"
#include "ops/attention/scores.hpp"
#include "ops/attention/tile_list.hpp"
#include "platform/device/next_launch.hpp"
#include "platform/host/runtime.hpp"
#include "tile/chained/wgmma.hpp"

namespace cw::attention {

template <int Groups>
struct WgmmaGroups : WarpSpecialised<Groups> {
    static constexpr int own_lines = Groups * group_lines;
};

using WgmmaShape = WgmmaGroups<2>;

inline TmaView bias_for_tma(const Inputs& in, int box_rows) {
    return in.bias_in_tiles ? TmaView::make(in.bias, in.batches, in.heads, box_rows) : TmaView{};
}

// Null if TMA can fetch all the inputs.
inline const char* tma_refusal(const Inputs& in, std::initializer_list<const View*> others) {
    bool takes = in.batches > 0 && in.heads > 0 && (!in.bias_in_tiles || TmaView::takes(in.bias));
    for (const View* view : {&in.q, &in.k, &in.v}) takes = takes && TmaView::takes(*view);
    for (const View* view : others) takes = takes && TmaView::takes(*view);
    return takes ? nullptr : "it needs distinct rows of whole, aligned 16-byte chunks";
}

// A launch's tiles, which blocks take as they become free. Which block takes one does not change its result.
//
// Clearing the counter takes a launch. So a few rounds are dealt back and forth instead, which pairs long tiles with
// short ones.
struct TileQueue {
    Order order;
    uint32_t* taken; // null if the tiles are dealt
    uint32_t blocks;
    const TileList* list = nullptr; // of a head's tiles, in place of the order's

    static TileQueue start(const Queue& queue, const Order& order, void* counter) {
        constexpr int most_dealt_rounds = 4;
        const int units = queue.device.compute_units;
        const bool descends = order.section >= order.heads * order.batches;
        const bool is_dealt = order.count() <= (descends ? most_dealt_rounds : 1) * units;
        if (!is_dealt) platform::fill(queue, counter, 0, sizeof(uint32_t));
        return {order, is_dealt ? nullptr : static_cast<uint32_t*>(counter),
                static_cast<uint32_t>(smaller<int64_t>(order.count(), units))};
    }

    [[nodiscard]] CW_DEVICE uint32_t after(uint32_t index) const {
        return taken != nullptr ? blocks + atomic_add(taken, 1U) : index + 2 * (blocks - index % blocks) - 1;
    }
};

// What the producer tells the consumers of a tile.
struct Job {
    Place place; // a negative tile ends the block
    Span queries;
    Span keys;
    Range seen; // the other lines that it must walk
};

// `fetch(job, barrier)` must start `bytes` of copies of the own lines on the barrier, and then go on to the walked
// tiles.
template <int OwnLines, bool OwnsKeys, bool MayBeListed = false, class Fetch>
CW_DEVICE void post_jobs(JobRing<Job>& jobs, const TileQueue& queue, const Inputs& in, int64_t block, int bytes,
                         const Fetch& fetch) {
    JobRing<Job>::Cursor cursor;
    admit_next_launch();
    const bool is_listed = MayBeListed && queue.list != nullptr;
    CW_NO_UNROLL
    for (auto index = static_cast<uint32_t>(block); index < queue.order.count(); index = queue.after(index)) {
        const Place place = is_listed ? queue.list->at(index, queue.order.heads) : queue.order.at(index);
        if (is_listed && place.tile < 0) break;
        Job job{place, in.queries.of(place.batch), in.keys.of(place.batch)};
        if (place.tile * OwnLines >= (OwnsKeys ? job.keys : job.queries).room) continue;
        job.seen = Band::of<OwnsKeys>(in, job.queries, job.keys)
                       .template seen_through<OwnsKeys>(in.mask, place.batch, place.tile * OwnLines, OwnLines);
        fetch(job, jobs.post(cursor, job, bytes));
    }
    jobs.post(cursor, {{0, 0, -1}}, 0);
}

// `work(job)` must release the ring once, when it has finished with the own lines.
template <class Work>
CW_DEVICE void take_jobs(JobRing<Job>& jobs, const Work& work) {
    CW_NO_UNROLL
    for (JobRing<Job>::Cursor cursor;; cursor.advance()) {
        const Job& posted = jobs.await(cursor);
        const int tile = wave_uniform(posted.place.tile);
        if (tile < 0) return;
        work(Job{{wave_uniform(posted.place.batch), wave_uniform(posted.place.head), tile},
                 uniform(posted.queries),
                 uniform(posted.keys),
                 {wave_uniform(posted.seen.begin), wave_uniform(posted.seen.end)}});
    }
}

// Calls `visit(head, line, is_last)` for each tile of the walk. Keys meet the queries of every head of their group.
template <bool OwnsKeys, int OtherLines, class Visit>
CW_DEVICE void for_each_tile(const Inputs& in, const Job& job, const Visit& visit) {
    const Range walk = job.seen.tiles(OtherLines);
    const Range heads = OwnsKeys ? in.heads_of(job.place.head) : Range{job.place.head, job.place.head + 1};
    CW_NO_UNROLL
    for (int head = heads.begin; head < heads.end; ++head) {
        CW_NO_UNROLL
        for (int tile = walk.begin; tile < walk.end; ++tile) {
            visit(head, tile * OtherLines, tile + 1 == walk.end && head + 1 == heads.end);
        }
    }
}

// A wave's rows of a gradient. Only the parts of a group are in f32.
template <class T, int Count>
CW_DEVICE void write_gradient(PieceTile& tile, float (&sums)[Count][8], float factor, const Matrix& matrix) {
    if (matrix.dtype != CW_F32) return write_rows<T>(tile, sums, {factor, factor}, matrix);
    using Fragment = MmaFragment<T>;
    const int lane = opaque(thread_index()) & 31;
    const Matrix own = matrix.from(Fragment::own(lane, 0), Fragment::other(lane, 0));
    for_each_element<Fragment, Count>([&](int fragment, int element) CW_INLINE_LAMBDA {
        const int row = Fragment::own(0, element), column = fragment * fragment_size + Fragment::other(0, element);
        if (element % 2 != 0 || row >= own.rows || column >= own.columns) return;
        store(own.data + row * own.row_bytes + column * sizeof(float),
              Vector<float, 2>{factor * sums[fragment][element], factor * sums[fragment][element + 1]});
    });
}

template <class Params>
CW_DEVICE int64_t statistic_of(const Params& params, const Job& job, int head, int query) {
    return params.statistics.index(params.problem.in.queries, job.queries, job.place.batch, head) + query;
}

// A choice between two things of different types.
template <bool TakesFirst, class First, class Second>
CW_DEVICE auto& either(First& first, Second& second) {
    if constexpr (TakesFirst) {
        return first;
    } else {
        return second;
    }
}

} // namespace cw::attention
