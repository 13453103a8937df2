// The forward kernel of CDNA for plain scores. MFMA leaves a wave's vector unit free, so each block of 32 keys has its
// softmax done among the products of the blocks on either side of it.
//
// A wave has 32 queries, one on each pair of lanes. LDS holds two stages of 64 keys. In a stage, K is one block ahead
// of V, so that a round of the loop needs that stage alone, and one barrier.
#pragma once

#include <utility>

#include "ops/attention/forward_kernel.hpp"
#include "ops/attention/pipelined_feed.hpp"

namespace cw::attention {

// A block of scores, or of the output, as RunningSoftmax sees it.
template <class Atom>
struct ScoreBlock {
    using Arch = typename Atom::Arch;
    static constexpr int per_lane = 16;
    static constexpr int lines = 1;

    static CW_DEVICE constexpr int slot(int /*element*/) { return 0; }
    static CW_DEVICE constexpr int own(int lane, int /*element*/) { return lane % 32; }
    // Of scores: see PipelinedFeed for the order of the keys.
    static CW_DEVICE constexpr int other(int lane, int element) {
        return element / 8 * 16 + lane / 32 * 8 + element % 8;
    }

    template <class Combine>
    static CW_DEVICE float across_line(float value, const Combine& combine) {
        return combine(value, shuffle_xor<32>(value));
    }
};

template <class Atom, class Fragment>
struct PipelinedKernel {
    using Arch = typename Atom::Arch;
    using Params = ForwardParams;
    using Feed = PipelinedFeed<Atom>;
    using Block = ScoreBlock<Atom>;
    using Softmax = RunningSoftmax<Block>;
    static constexpr int threads = Feed::threads;
    static constexpr int resident_blocks = 1;
    static constexpr unsigned promises = promise::no_spills | promise::matrix_instructions;
    static constexpr int size = Feed::size;
    static constexpr int wave_lines = 32, block_keys = 32;
    static constexpr int own_lines = threads / Arch::wave_size * wave_lines;

    struct SharedStorage {
        typename Feed::Stage stages[2];
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        Results results;
        attend(params, shared, static_cast<uint32_t>(block), results);
        write(reread(params), static_cast<uint32_t>(block), results);
    }

  private:
    // A product takes 8 operands from LDS, each 16 deep: along the head for scores, and 4 parts of it twice for
    // weights.
    static constexpr int operands = 8, ahead = 3;
    static constexpr int turns = 4 * operands; // of a round
    static_assert(turns - ahead == 29);
    static constexpr int parts = size / 32;

    struct Results {
        Floats16 output[parts] = {};
        Softmax softmax;
    };

    static CW_DEVICE int first_query_of(const Place& place) {
        return place.tile * own_lines + wave_uniform(wave_index<Arch::wave_size>()) * wave_lines;
    }

    static CW_DEVICE void multiply(Floats16& sums, Chunk first, Chunk second) {
        using Pieces = Vector<typename Atom::A, atoms_in_group<Atom>>;
        CW_UNROLL
        for (int piece = 0; piece < atoms_in_group<Atom>; ++piece)
            sums = Atom::multiply(bit_cast<Pieces>(first)[piece], bit_cast<Pieces>(second)[piece], sums);
    }

    // One wave's way along the keys.
    class Walk {
      public:
        CW_DEVICE Walk(Results& results, const Band& band, const Matrix& q, int query, int key, float factor)
            : results_(results), band_(band), query_(query), key_(key), factor_(factor),
              first_clear_(larger(query + wave_lines - 1 + band.low, 0)) {
            const int end_clear = smaller(query + band.high + 1, band.other_length);
            clear_starts_ =
                query + wave_lines <= band.own_length ? larger(end_clear - block_keys + 1 - first_clear_, 0) : 0;
            const int lane = lane_index<Arch::wave_size>();
            CW_UNROLL
            for (int index = 0; index < operands; ++index) {
                const int column = 16 * index + lane / 32 * 8;
                queries_[index] =
                    load_chunk_or_zero(q.data, lane % 32 * static_cast<uint32_t>(q.row_bytes) + 2 * column,
                                       lane % 32 < q.rows && column < q.columns);
            }
        }

        // The first block's scores, from the second half of a stage.
        CW_DEVICE void start(typename Feed::Stage& stage) {
            CW_UNROLL
            for (int index = 0; index < operands; ++index)
                multiply(scores_[0], Feed::read_key(stage, 1, index), queries_[index]);
        }

        // A round takes 32 operands: K and V of its first block, then of its second.
        CW_DEVICE void read(typename Feed::Stage& stage, int turn) {
            const int block = turn / (2 * operands), index = turn % operands;
            ring_[turn % (ahead + 1)] = turn / operands % 2 == 0
                                            ? Feed::read_key(stage, block, index)
                                            : Feed::read_value(stage, 2 * block + index / parts, index % parts);
        }

        // The product of one operand, and as much of the softmax as that hides.
        template <int Turn>
        CW_DEVICE void take() {
            constexpr int block = Turn / (2 * operands), beat = Turn % (2 * operands), index = Turn % operands;
            Floats16& next = scores_[1 - block];
            if (beat == 0) next = Floats16{};
            if constexpr (beat < operands) {
                multiply(next, ring_[Turn % (ahead + 1)], queries_[index]);
            } else {
                multiply(results_.output[index % parts], ring_[Turn % (ahead + 1)], weights_[index / parts]);
            }
            // The second half of the weights is first needed at beat 12. An exponential takes a beat to arrive.
            constexpr int weighing = operands + parts - 1;
            constexpr auto done_by = [](int beats) { return smaller(16, larger(beats, 0) * 16 / weighing); };
            CW_UNROLL
            for (int element = done_by(beat - 1); element < done_by(beat); ++element) gather(scores_[block], element);
            CW_UNROLL
            for (int element = done_by(beat); element < done_by(beat + 1); ++element)
                scores_[block][element] = opaque(Softmax::weight_of(scores_[block][element], offset_[0], factor_));
            if constexpr (beat > weighing) look_at<beat - weighing - 1>(next);
        }

        // Before a block is weighed. Most blocks have no hidden score, and leave the tops as they are.
        CW_DEVICE void settle(int block) {
            if (ballot(!(top_ < bound_)) != 0) [[unlikely]] {
                Softmax& softmax = results_.softmax;
                Floats16 scores[1] = {scores_[block]};
                hide(scores[0]);
                Softmax::rescale(results_.output, softmax.raise(softmax.lane_tops(scores), factor_));
                offset_ = softmax.offsets(factor_);
                limit_ = Softmax::any_is_far(offset_) ? -INFINITY : softmax.limit(0, factor_);
                softmax.subtract_far_tops(scores, offset_);
                scores_[block] = scores[0];
            }
            key_ += block_keys;
        }

      private:
        // Opaque, or the work is put off until the product that needs it.
        CW_DEVICE void gather(const Floats16& weights, int element) {
            results_.softmax.count(weights[element]);
            if (element % 2 == 1)
                weights_[element / 8][element % 8 / 2] = opaque(Fragment::pack(weights[element - 1], weights[element]));
        }

        // Finds out, a quarter at a time, whether the next block must be settled.
        template <int Quarter>
        CW_DEVICE void look_at(const Floats16& scores) {
            constexpr int ends[] = {0, 6, 12, 16, 16};
            if constexpr (Quarter == 0) top_ = -INFINITY;
            CW_UNROLL
            for (int element = ends[Quarter]; element < ends[Quarter + 1]; ++element)
                top_ = fmaxf(top_, scores[element]);
            if constexpr (Quarter < 3) {
                top_ = opaque(top_);
            } else {
                const bool is_clear = static_cast<unsigned>(key_ - first_clear_) < clear_starts_;
                bound_ = opaque(is_clear ? limit_ : -INFINITY);
            }
        }

        CW_DEVICE void hide(Floats16& scores) const {
            const int lane = opaque(thread_index()) & (Arch::wave_size - 1);
            const int own = query_ + Block::own(lane, 0), origin = key_ + Block::other(lane, 0);
            const int last = own < band_.own_length ? smaller(own + band_.high, band_.other_length - 1) : -1;
            CW_UNROLL
            for (int element = 0; element < Block::per_lane; ++element) {
                const int step = Block::other(0, element);
                if (step < own + band_.low - origin || step > last - origin) scores[element] = -INFINITY;
            }
        }

        Results& results_;
        const Band& band_;
        int query_;
        int key_; // of the next block to be weighed
        float factor_;
        int first_clear_;       // of the keys that all the wave's queries see
        unsigned clear_starts_; // how many of those start a whole block of them
        Chunk queries_[operands];
        Chunk ring_[ahead + 1];
        Floats16 scores_[2] = {};
        Chunk weights_[2];
        typename Softmax::PerLine offset_{};
        float top_ = 0;           // of the lane's scores in the next block
        float limit_ = -INFINITY; // which scores must stay under
        float bound_ = -INFINITY; // the same, or none if the next block has hidden scores
    };

    // The main loop's schedule, an operand at a time.
    template <int Turn>
    static CW_DEVICE void take_turn(Walk& walk, Feed& feed, typename Feed::Stage& stage, typename Feed::Stage& next) {
        if constexpr (Turn % (2 * operands) == 0) walk.settle(Turn / (2 * operands));
        if constexpr (Turn + ahead == turns) feed.exchange();
        walk.read(Turn + ahead < turns ? stage : next, (Turn + ahead) % turns);
        walk.template take<Turn>();
        feed.refill(stage, next, Turn);
        schedule_fence();
    }

    template <int... Turn>
    static CW_DEVICE void take_round(Walk& walk, Feed& feed, typename Feed::Stage& stage, typename Feed::Stage& next,
                                     std::integer_sequence<int, Turn...> /*turns*/) {
        (take_turn<Turn>(walk, feed, stage, next), ...);
    }

    static CW_DEVICE void attend(const Params& params, SharedStorage& shared, uint32_t block, Results& results) {
        const Inputs& in = params.in;
        const Place place = params.order.at(block);
        const Span queries = uniform(in.queries.of(place.batch));
        const Span keys = uniform(in.keys.of(place.batch));
        const Band band = Band::of<false>(in, queries, keys);
        const Range tiles = band.seen_by(place.tile * own_lines, own_lines).tiles(Feed::keys);
        if (tiles.count() == 0) return;

        const int query = first_query_of(place), first_key = tiles.begin * Feed::keys;
        const int end_key = smaller(keys.length, tiles.end * Feed::keys);
        Feed feed(in.k.of(place.batch, place.head / in.group, keys.first, end_key).from(first_key),
                  in.v.of(place.batch, place.head / in.group, keys.first, end_key).from(first_key));
        Walk walk(results, band, in.q.of(place.batch, place.head, queries.first, queries.length).from(query), query,
                  first_key, PlainScores::unit(in) * log2_e);
        feed.start(shared.stages[1], shared.stages[0]);
        walk.start(shared.stages[1]);
        shared_sync();
        feed.reuse(shared.stages[1]);
        CW_UNROLL
        for (int turn = 0; turn < ahead; ++turn) walk.read(shared.stages[0], turn);

        CW_NO_UNROLL
        for (int tile = 0; tile < tiles.count(); ++tile)
            take_round(walk, feed, shared.stages[tile % 2], shared.stages[1 - tile % 2],
                       std::make_integer_sequence<int, turns>{});
        feed.finish();
    }

    static CW_DEVICE void write(const Params& params, uint32_t block, const Results& results) {
        const Inputs& in = params.in;
        const Place place = params.order.at(block);
        const Span queries = in.queries.of(place.batch);
        const auto rows_of = [&](const View& view) CW_INLINE_LAMBDA {
            return view.of(place.batch, place.head, queries.first, queries.room).from(first_query_of(place));
        };
        const float factor =
            results.softmax.finish(rows_of(params.lse), rows_of(in.sinks), PlainScores::unit(in), 1)[0];
        const Matrix o = rows_of(params.o);
        const int lane = opaque(thread_index()) & (Arch::wave_size - 1);
        CW_UNROLL
        for (int run = 0; run < 4 * parts; ++run) {
            const auto [column, row] = Atom::d_index(lane, run % 4 * 4);
            Vector<float, 4> values;
            CW_UNROLL
            for (int index = 0; index < 4; ++index)
                values[index] = results.output[run / 4][run % 4 * 4 + index] * factor;
            if (row < o.rows && run / 4 * 32 + column < o.columns)
                o.floats_at(row, run / 4 * 32 + column).write(values);
        }
        count_clamped(in, int64_t{block} * threads + thread_index(), in.batches);
    }
};

} // namespace cw::attention
