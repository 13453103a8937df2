// The frame of every walk. The state stays in registers from its first token to its last. A `Walker` takes it through
// one piece, while it fetches the next:
//   Arch, chunk, resident, promises, State, Sources, Shared
//   Walker(walk, sources, shared, job)    a barrier follows
//   start(piece)                          fetches the first
//   advance(state, piece, next)           returns SSD's decay over the piece
//   finish()                              writes what is still in shared memory
#pragma once

#include "ops/recurrent/walk/walk.hpp"
#include "platform/host/launch.hpp"
#include "tile/member_of.hpp"
#include "tile/reread.hpp"

namespace cw::recurrent {

// A piece, and the next save at or after its end.
template <int WaveSize, int Chunk>
struct Cursor {
    Piece piece;
    int save_column;
    int save_token;

    static CW_DEVICE Cursor at(const Walk& walk, const Job& job, int edge, int column, int token) {
        if (token <= edge) {
            const Save save = walk.saves.after(job.sequence, edge, column);
            column = wave_uniform(save.column);
            token = wave_uniform(static_cast<int>(smaller<int64_t>(save.token, INT32_MAX)));
        }
        const int limit = wave_uniform(walk.reverse ? job.begin : smaller(job.end, token));
        return {Piece::at<WaveSize, Chunk>(walk, job, edge, limit, walk.reverse), column, token};
    }

    static CW_DEVICE Cursor first(const Walk& walk, const Job& job) {
        return at(walk, job, wave_uniform(walk.reverse ? job.end : job.begin), 0, 0);
    }

    [[nodiscard]] CW_DEVICE Cursor next(const Walk& walk, const Job& job) const {
        return at(walk, job, walk.reverse ? piece.begin : piece.end(), save_column, save_token);
    }
};

template <class Walker>
struct WalkFrame {
    using Arch = typename Walker::Arch;
    using State = typename Walker::State;
    static constexpr int threads = walk_waves * Arch::wave_size;

    // What comes before the walk, by the launch's team number `team`. Returns whether there is a walk to make.
    static CW_DEVICE bool begin(const Walk& walk, const Job& job, int64_t team) {
        if (job.exists && job.begin == 0 && walk.out.present() && walk.sequences.may_leave_tokens_idle())
            clear_idle_tokens<threads>(walk.sequences, job.sequence, walk.out, job.head, job.first_line(), slab_lines);
        const int64_t thread = team * threads + thread_among<threads>();
        walk.sequences.count_bad(walk.bad_count, thread, walk.teams() * threads);
        walk.saves.count_bad(walk.sequences, walk.bad_count, thread, walk.teams() * threads);
        return job.is_walked(walk);
    }

    static CW_DEVICE void go(const Walk& walk, typename State::Shared& shared, const Job& job, Walker& walker) {
        auto cursor = Cursor<Arch::wave_size, Walker::chunk>::first(walk, job);
        if (cursor.piece.size > 0) walker.start(cursor.piece);
        State state;
        enter(walk, job, state);

        float decay = 1;
        bool restarted = false;
        CW_NO_UNROLL
        for (;;) {
            int saved_column = -1;
            CW_NO_UNROLL
            while (cursor.piece.size > 0 && saved_column < 0) {
                const Piece piece = cursor.piece;
                if (piece.end() == cursor.save_token) saved_column = cursor.save_column;
                cursor = cursor.next(walk, job);
                if (piece.fresh) {
                    state.clear();
                    keep_apart<0>();
                }
                restarted |= piece.fresh;
                state.fit(shared);
                if (walk.checkpoints.states.present()) leave_checkpoint(walk, job, piece, state);
                decay *= walker.advance(state, piece, cursor.piece);
            }
            write(afresh(walk), job, saved_column, state);
            if (saved_column < 0) break;
        }
        walker.finish();
        if (afresh(walk).phase == Phase::summaries && job.slab == 0 && opaque(thread_among<threads>()) == 0)
            walk.segments.decays[int64_t{job.segment} * walk.heads + job.head] = restarted ? -1 : decay;
    }

  private:
    // RDNA would keep what it has read of the parameters in vector registers, all through the walk.
    static CW_DEVICE const Walk& afresh(const Walk& walk) {
        return *(all_have<Arch, feature::wmma> ? &reread(walk) : &walk);
    }

    static CW_DEVICE void enter(const Walk& walk, const Job& job, State& state) {
        state.clear();
        if (walk.phase == Phase::summaries) {
            if (job.slab >= walk.value_slabs()) state.set_identity((job.slab - walk.value_slabs()) * slab_lines);
            return;
        }
        const Sequence sequence = walk.sequences[job.sequence];
        const bool is_split = job.end - job.begin < job.length;
        if (!is_split && !(walk.first.present() && sequence.slot.live && (walk.reverse || sequence.continues))) return;
        const int64_t index = is_split ? job.segment : walk.reverse ? job.sequence : sequence.slot.index;
        const StateView& view = is_split ? walk.segments.summaries : walk.first;
        state.read(view.of(index, job.head, 0, walk.value_size).from(job.first_line()), view.quads);
    }

    // To a saved slot, or with a negative column to where the walk ends.
    static CW_DEVICE void write(const Walk& walk, const Job& job, int saved_column, State& state) {
        MemberOf<Arch, Walk, StateView> view(walk, walk.segments.summaries);
        int64_t index = job.segment;
        if (saved_column >= 0) {
            view.point_at(walk.saved_states);
            index = walk.saves.slots.at(saved_column, job.sequence);
        } else if (walk.phase != Phase::summaries) {
            const Sequence sequence = walk.sequences[job.sequence];
            if (!walk.last.present() || !job.is_last(walk.reverse) || !(walk.reverse || sequence.slot.live)) return;
            if (walk.reverse && !sequence.continues)
                return write_zeros(walk.last.of(job.sequence, job.head).from(job.first_line()));
            view.point_at(walk.last);
            index = walk.reverse ? job.sequence : sequence.slot.index;
        }
        state.write(view->of(index, job.head).from(job.first_line()), view->quads);
    }

    static CW_DEVICE void write_zeros(const Matrix& slab) {
        CW_NO_UNROLL
        for (int index = opaque(thread_among<threads>()); index < slab_lines * slab.columns; index += threads) {
            if (index % slab_lines < slab.rows) slab.write(index % slab_lines, index / slab_lines, 0);
        }
    }

    static CW_DEVICE void leave_checkpoint(const Walk& walk, const Job& job, const Piece& piece, State& state) {
        const Intervals& intervals = walk.checkpoints.intervals;
        const int edge = walk.reverse ? piece.end() : piece.begin;
        if ((edge & (intervals.length - 1)) != 0 && edge != job.length) return;
        const int shift = count_votes<uint32_t>(intervals.length - 1);
        const int first = walk.sequences.tokens.packed() ? (job.first_token >> shift) + job.sequence
                                                         : job.sequence * intervals.per_row;
        const int64_t interval = first + (piece.begin >> shift);
        state.leave_checkpoint(walk.checkpoints.states.of(interval, job.head).from(job.first_line()),
                               walk.checkpoints.scales + (interval * walk.heads + job.head) * walk.slabs + job.slab);
    }
};

// A block is one team.
template <class Walker>
struct WalkKernel {
    using Arch = typename Walker::Arch;
    using Frame = WalkFrame<Walker>;
    static constexpr int chunk = Walker::chunk;
    static constexpr int slabs = 1;
    static constexpr int threads = Frame::threads;
    static constexpr int resident_blocks = Walker::resident;
    static constexpr unsigned promises = Walker::promises;

    struct Params {
        typename Walker::Sources sources;
        Walk walk;
    };

    struct SharedStorage : Walker::Shared {
        Job job;
    };

    static void launch(const Queue& queue, const Walk& walk) {
        if (walk.teams() > 0) cw::launch<WalkKernel>(queue, {walk.teams()}, {Walker::Sources::of(walk), walk});
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Walk& walk = params.walk;
        if (walk.length() > 0) params.sources.prefetch_maps();
        const Job job = Job::of(walk, static_cast<uint32_t>(block));
        if (!Frame::begin(walk, job, block)) return;
        const Job& kept = kept_for_block<Arch>(job, shared.job);
        Walker walker(walk, params.sources, shared, kept);
        shared_sync();
        Frame::go(walk, shared.state, kept, walker);
    }
};

} // namespace cw::recurrent
