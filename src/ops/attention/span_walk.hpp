// A block's way through its span of a Deal.
#pragma once

#include "ops/attention/deal.hpp"
#include "tile/block_scan.hpp"

namespace cw::attention {

// Some steps of one tile.
struct SpanJob {
    int batch;
    int lane;
    int key_head;
    int first_line;
    Span queries;
    Span keys;
    Range seen; // the keys, by any of the tile's lines
    Range steps;
    int slot; // negative if it is all of the tile's
    int turn; // differs between the blocks that share a compute unit
};

// The first thread does the walking. Its state stays in shared memory, where it takes no registers from the main loop.
template <int WaveSize, int Threads>
class SpanWalk {
  public:
    struct Storage {
        BlockScan<int, WaveSize, Threads> scan;
        SpanJob job;
        int span;
        int span_length;
        int left; // of the span's steps
        int batch;
        int round;
        int step; // within the round
    };

    CW_DEVICE SpanWalk(const Inputs& in, const Deal& deal, uint32_t block, Storage& state) : state_(state) {
        const auto span = static_cast<int>(block / deal.lanes);
        if (thread_index() == 0) {
            state.job.lane = static_cast<int>(block % deal.lanes);
            state.job.key_head = deal.key_head_of(state.job.lane);
            state.job.turn = static_cast<int>((block / 4 + block) % 4);
            state.span = span;
            state.left = 0;
            if (state.job.lane == 0 && deal.record_count != 0 && !deal.has_record_a_sequence) deal.records[span] = {};
        }
        const bool is_ragged = in.queries.are_ragged() || in.keys.are_ragged();
        if (is_ragged) find_start(in, deal, span);
        if (is_ragged || thread_index() != 0) return;
        const Deal::Work work = work_of(in, deal, 0);
        const int each = work.rounds * work.length, total = in.batches * each;
        const int position = span * span_length(total, deal);
        if (position < total) start_at(position / each, position % each, work, span_length(total, deal));
    }

    // By the whole block, which it leaves after a barrier. False if the span is finished.
    CW_DEVICE bool advance(const Inputs& in, const Deal& deal) {
        shared_sync();
        if (thread_index() == 0) find_job(in, deal);
        shared_sync();
        return state_.job.batch >= 0;
    }

    [[nodiscard]] CW_DEVICE SpanJob job() const {
        auto words = bit_cast<Vector<int, sizeof(SpanJob) / sizeof(int)>>(state_.job);
        CW_UNROLL
        for (int& word : words.values) word = wave_uniform(word);
        return bit_cast<SpanJob>(words);
    }

  private:
    static CW_DEVICE Deal::Work work_of(const Inputs& in, const Deal& deal, int batch) {
        return deal.work_of(in, in.queries.of(batch), in.keys.of(batch));
    }
    // A shorter span would be all toll.
    static CW_DEVICE int span_length(int total, const Deal& deal) {
        return larger<int>(divide_up<unsigned>(total, deal.spans), deal.toll == 0 ? 1 : 2);
    }
    // Only starts that overlap can reach the limit.
    static CW_DEVICE int steps_of(Deal::Work work) {
        return static_cast<int>(smaller<int64_t>(int64_t{work.rounds} * work.length, Deal::most_steps));
    }

    CW_DEVICE void start_at(int batch, unsigned position, Deal::Work work, int length) {
        state_.batch = batch;
        state_.round = static_cast<int>(position / work.length);
        state_.step = static_cast<int>(position % work.length);
        state_.left = state_.span_length = length;
    }

    // Each thread adds up some sequences. The one among whose steps the span starts then looks for the place.
    CW_DEVICE void find_start(const Inputs& in, const Deal& deal, int span) {
        const auto add = [](int one, int other)
                             CW_INLINE_LAMBDA { return smaller(one + other, int{Deal::most_steps}); };
        const auto each = static_cast<int>(divide_up<unsigned>(in.batches, Threads));
        const int first = smaller(thread_index() * each, in.batches), end = first + smaller(each, in.batches - first);
        int own = 0;
        CW_NO_UNROLL
        for (int batch = first; batch < end; ++batch) own = add(own, steps_of(work_of(in, deal, batch)));
        const auto [through, total] = state_.scan.run(own, add);
        const int length = span_length(total, deal);
        int position = span * length - (through - own);
        CW_NO_UNROLL
        for (int batch = first; batch < end && position >= 0 && span * length < through; ++batch) {
            const Deal::Work work = work_of(in, deal, batch);
            if (position < steps_of(work)) start_at(batch, position, work, length);
            position -= steps_of(work);
        }
    }

    CW_DEVICE void find_job(const Inputs& in, const Deal& deal) {
        SpanJob& job = state_.job;
        job.batch = -1;
        CW_NO_UNROLL
        while (job.batch < 0 && state_.left > 0 && state_.batch < in.batches) {
            const int batch = state_.batch, round = state_.round, step = state_.step;
            const Span queries = in.queries.of(batch), keys = in.keys.of(batch);
            const Deal::Work work = deal.work_of(in, queries, keys);
            const bool is_last = round + 1 >= work.rounds;
            state_.batch = is_last ? batch + 1 : batch;
            state_.round = is_last ? 0 : round + 1;
            state_.step = 0;
            if (work.rounds == 0) continue;

            const int taken = smaller(state_.left, work.length - step);
            state_.left -= taken;
            if (step == 0 && job.lane == 0) record(deal, {batch, round}, work.length - taken);
            job.first_line = deal.first_line(round, work.rounds, job.lane);
            const int end_line = smaller(job.first_line + deal.lines, queries.room * in.group);
            if (job.first_line >= end_line) continue;

            const int query = deal.group.divide(job.first_line).quotient;
            job.seen =
                Band::of<false>(in, queries, keys).seen_by(query, deal.group.divide(end_line - 1).quotient + 1 - query);
            const int first = job.seen.tiles(deal.keys).begin + step;
            job.steps = {first, first + taken};
            job.slot = taken == work.length ? -1 : 2 * state_.span + (step == 0 ? 1 : 0);
            job.queries = queries;
            job.keys = keys;
            job.batch = batch;
        }
    }

    CW_DEVICE void record(const Deal& deal, CutRound round, int steps_left) const {
        if (deal.record_count == 0 || (steps_left == 0 && !deal.has_record_a_sequence)) return;
        round.first_span = state_.span;
        round.parts = smaller(1 + divide_up(steps_left, state_.span_length), deal.spans - state_.span);
        deal.records[deal.has_record_a_sequence ? round.batch : state_.span] = round;
    }

    Storage& state_;
};

} // namespace cw::attention
