// The delta rule on Hopper, with a team for each role. More than half of a chunk's work needs no state: its keys'
// decays, norms and triangular system. Preparing teams do that ahead, in turn and once for the block, and hand it
// through a ring of stages to two teams that each hold a slab of the state.
#pragma once

#include "ops/recurrent/delta_rule/walker.hpp"
#include "ops/recurrent/walk/kernel.hpp"
#include "tile/hopper/ring.hpp"
#include "tile/hopper/wgmma_atom.hpp"

namespace cw::recurrent {

template <class Unit>
struct InTeams : Unit {
    using Arch = Hopper;

    static CW_DEVICE int team() {
        return static_cast<int>(static_cast<unsigned>(opaque(thread_index())) / warpgroup_threads);
    }
    static CW_DEVICE void sync() { group_sync<warpgroup_threads>(1 + team()); }
};

// Chunks go through its places in order. Each preparer has every `preparers`th place as a stage of its own.
template <class Keys, class Shape>
struct KeyRing {
    static constexpr int places = Shape::preparers * Shape::system_stages;

    typename Keys::Shared preparers[Shape::preparers];
    TransactionBarrier prepared[places], freed[places];

    static CW_DEVICE void arrive_by_wave(TransactionBarrier& barrier) {
        wave_sync();
        if (lane_index<32>() == 0) barrier.arrive();
    }
};

// A walker's keys, when other teams prepare them.
template <template <class, class, Mode> class KeysOf>
struct Prepared {
    template <class Unit, class Shape, Mode Kind>
    class Keys {
        using Own = KeysOf<Unit, Shape, Kind>;

      public:
        using Shared = KeyRing<Own, Shape>;

        template <class Sources>
        CW_DEVICE Keys(const Walk& /*walk*/, const Sources& /*sources*/, Shared& ring, const Job& /*job*/)
            : ring_(ring) {}

        template <class Meanwhile>
        CW_DEVICE void prepare(const Piece& /*piece*/, const Piece& /*next*/, const Meanwhile& meanwhile) {
            meanwhile();
            Unit::sync();
        }

        CW_DEVICE typename Own::Stage stage() {
            const auto place = static_cast<unsigned>(cursor_.stage);
            ring_.prepared[place].wait(cursor_.parity);
            return {ring_.preparers[place % Shape::preparers], place / Shape::preparers};
        }

        CW_DEVICE void leave(const Piece& /*next*/) {
            Shared::arrive_by_wave(ring_.freed[cursor_.stage]);
            cursor_.advance();
        }

        CW_DEVICE void start(const Piece& /*piece*/) {}
        CW_DEVICE void land(const Piece& /*piece*/) {}
        CW_DEVICE void finish_system(const Piece& /*piece*/) {}
        CW_DEVICE void share_system(const Piece& /*next*/) {}
        CW_DEVICE void fill_gates() {}

      private:
        Shared& ring_;
        RingCursor<Shared::places> cursor_;
    };
};

template <class BareUnit, class Shape, Mode Kind, template <class, class, Mode> class KeysOf>
struct StagedWalkKernel {
    using Arch = Hopper;
    using Unit = InTeams<BareUnit>;
    using Keys = KeysOf<Unit, Shape, Kind>;
    using Ring = KeyRing<Keys, Shape>;
    using Walker = DeltaWalker<Unit, Shape, Kind, Prepared<KeysOf>::template Keys>;
    using Frame = WalkFrame<Walker>;
    static constexpr int chunk = Shape::chunk;
    static constexpr int slabs = 2;
    static constexpr int threads = (slabs + Shape::preparers) * warpgroup_threads;
    static constexpr int resident_blocks = 1;
    static constexpr unsigned promises = Walker::promises;

    struct Params {
        typename Walker::Sources sources;
        Walk walk;
    };

    struct SharedStorage {
        Ring ring;
        typename Walker::Tiles tiles[slabs];
        Job jobs[slabs];
    };

    static void launch(const Queue& queue, const Walk& walk) {
        if (walk.teams() == 0) return;
        cw::launch<StagedWalkKernel>(queue, {walk.teams() / walk.slabs * divide_up(walk.slabs, slabs)},
                                     {Walker::Sources::of(walk), walk});
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Walk& walk = params.walk;
        if (walk.length() > 0) params.sources.prefetch_maps();
        const uint32_t head_blocks = divide_up(walk.slabs, slabs);
        const uint32_t first_slab = static_cast<uint32_t>(block) % head_blocks * slabs;
        const int walkers = smaller<int>(walk.slabs - first_slab, slabs);
        const int team = wave_uniform(Unit::team());
        if (team < walkers) {
            const uint32_t number = static_cast<uint32_t>(block) / head_blocks * walk.slabs + first_slab + team;
            const Job job = Job::of(walk, number);
            if (thread_among<warpgroup_threads>() == 0) shared.jobs[team] = job;
            Frame::begin(walk, job, number);
        }
        if (thread_index() < Ring::places) {
            shared.ring.prepared[thread_index()].initialize(walk_waves);
            shared.ring.freed[thread_index()].initialize(walkers * walk_waves);
            publish_barriers();
        }
        shared_sync();
        if (!shared.jobs[0].is_walked(walk)) return;

        if (team >= slabs) {
            shrink_registers<preparer_registers>();
            prepare(params, shared.ring, shared.jobs[0], team - slabs);
        } else if (team < walkers) {
            grow_registers<walker_registers>();
            Walker walker(walk, params.sources, shared.tiles[team], shared.ring, shared.jobs[team]);
            Unit::sync();
            Frame::go(walk, shared.tiles[team].state, shared.jobs[team], walker);
        }
    }

  private:
    // A thread's share, of what the block has at its launch. In f16 the walkers also hold scales.
    static constexpr int preparer_registers = Shape::preparers > 1 ? (is_narrow<Unit> ? 112 : 128) : 120;
    static constexpr int walker_registers = Shape::preparers > 1 ? 256 - preparer_registers
                                                                 : (504 - preparer_registers) / slabs;

    static CW_DEVICE void prepare(const Params& params, Ring& ring, const Job& job, int preparer) {
        const Walk& walk = params.walk;
        Keys keys(walk, params.sources, ring.preparers[preparer], job);
        Unit::sync();
        auto cursor = Cursor<32, chunk>::first(walk, job);
        const auto skip = [&](int count) CW_INLINE_LAMBDA {
            CW_NO_UNROLL
            for (int done = 0; done < count; ++done) cursor = cursor.next(walk, job);
        };
        skip(preparer);
        if (cursor.piece.size > 0) keys.start(cursor.piece);
        RingCursor<Shape::system_stages> own, needed{Keys::stages_ahead};
        CW_NO_UNROLL
        for (; cursor.piece.size > 0; own.advance(), needed.advance()) {
            const Piece piece = cursor.piece;
            skip(Shape::preparers);
            keys.land(piece);
            Unit::settle();
            Unit::sync();
            ring.freed[needed.stage * Shape::preparers + preparer].wait(needed.parity ^ 1);
            keys.prepare(piece, cursor.piece, []() CW_INLINE_LAMBDA {});
            keys.finish_system(piece);
            Unit::publish();
            Ring::arrive_by_wave(ring.prepared[own.stage * Shape::preparers + preparer]);
            keys.fill_gates();
        }
    }
};

} // namespace cw::recurrent
