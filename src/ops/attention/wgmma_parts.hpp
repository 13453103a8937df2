// What Hopper's kernels share. They are persistent: the producer takes tiles from a queue, and posts each as a job.
#pragma once

#include "ops/attention/plan.hpp"
#include "ops/attention/scores.hpp"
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
struct TileQueue {
    Order order;
    uint32_t* taken; // starts at 0
    uint32_t blocks;

    static TileQueue make(const Device& device, const Order& order, uint32_t* taken) {
        return {order, taken, static_cast<uint32_t>(smaller<int64_t>(order.count(), device.compute_units))};
    }
};

// What the producer tells the consumers of a tile.
struct Job {
    Place place; // a negative tile ends the block
    Span queries;
    Span keys;
};

// `fetch(job, barrier)` must start `bytes` of copies of the own lines on the barrier, and then go on to the walked
// tiles.
template <int OwnLines, bool OwnsKeys, class Fetch>
CW_DEVICE void post_jobs(JobRing<Job>& jobs, const TileQueue& queue, const Inputs& in, int64_t block, int bytes,
                         const Fetch& fetch) {
    JobRing<Job>::Cursor cursor;
    CW_NO_UNROLL
    for (auto index = static_cast<uint32_t>(block); index < queue.order.count();
         index = queue.blocks + atomic_add(queue.taken, 1U)) {
        const Place place = queue.order.at(index);
        const Job job{place, in.queries.of(place.batch), in.keys.of(place.batch)};
        if (place.tile * OwnLines < (OwnsKeys ? job.keys : job.queries).room) fetch(job, jobs.post(cursor, job, bytes));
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
                 uniform(posted.keys)});
    }
}

// Calls `visit(head, line, is_last)` for each tile of the walk. Keys meet the queries of every head of their group.
template <bool OwnsKeys, int OwnLines, int OtherLines, class Visit>
CW_DEVICE void for_each_tile(const Inputs& in, const Job& job, const Visit& visit) {
    const Range walk =
        Band::of<OwnsKeys>(in, job.queries, job.keys).tiles_seen_by(job.place.tile * OwnLines, OwnLines, OtherLines);
    const int heads = OwnsKeys ? in.group : 1;
    const int end_head = (job.place.head + 1) * heads;
    CW_NO_UNROLL
    for (int head = job.place.head * heads; head < end_head; ++head) {
        CW_NO_UNROLL
        for (int tile = walk.begin; tile < walk.end; ++tile) {
            visit(head, tile * OtherLines, tile + 1 == walk.end && head + 1 == end_head);
        }
    }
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
