// The product kernel of every chip but Hopper: a block takes its schedule's tasks through a main loop.
#pragma once

#include <concepts>

#include "platform/device/compiler_age.hpp"
#include "platform/host/launch.hpp"
#include "tile/product/async_loop.hpp"
#include "tile/product/direct_loop.hpp"
#include "tile/product/product.hpp"
#include "tile/product/staged_loop.hpp"
#include "tile/product/staging.hpp"
#include "tile/reread.hpp"

namespace cw {

// What a pair of operands makes of a tile.
template <class Tile, class Atom, class A, class B>
struct TiledForm {
    using OperandB = B;
    using Shape = typename B::template Shape<BlockShape<Atom, Tile::m, Tile::n, Tile::wave_rows, Tile::wave_columns>>;
    template <Features Wanted>
    static constexpr bool copies_with = all_have<typename Atom::Arch, Wanted> && A::copies_async && B::copies_async;
    using Loop =
        std::conditional_t<copies_with<feature::async_copy>, AsyncLoop<Shape, Tile::steps_in_flight + 1>,
                           std::conditional_t<copies_with<feature::direct_loads>,
                                              DirectLoop<Shape, larger(Tile::steps_in_flight, 2), Tile::overlap>,
                                              StagedLoop<Shape, Tile::steps_in_flight, Tile::overlap>>>;
    using SourceA = typename A::template Source<Loop, Tile::m>;
    using SourceB = typename B::template Source<Loop, Tile::n>;
};

// One tile, or part of one, as a schedule gives it to a block. Each schedule specialises this with what the kernel
// below calls, and with the `Storage` that it needs in shared memory.
template <class Schedule, class Form>
class TiledTask;

// A source's view is the planner's, or is made from it.
template <class View, class Planned>
View view_from(const Planned& planned) {
    if constexpr (std::is_base_of_v<View, Planned>) {
        return planned;
    } else {
        return View::of(planned);
    }
}

template <class Tile, class Atom, class A, class B, class Schedule, class Final>
struct TiledKernel {
    using Form = TiledForm<Tile, Atom, A, B>;
    using Shape = typename Form::Shape;
    using Loop = typename Form::Loop;
    using SourceA = typename Form::SourceA;
    using SourceB = typename Form::SourceB;
    using Task = TiledTask<Schedule, Form>;

    using Arch = typename Atom::Arch;
    using Params = ProductArguments<typename SourceA::View, typename SourceB::View, Schedule, Final>;
    static constexpr int threads = Shape::threads;
    static constexpr unsigned promises = (A::access != Access::elements ? promise::no_spills : 0) |
                                         (Atom::on_matrix_cores ? promise::matrix_instructions : 0);

    struct SharedStorage {
        union {
            typename Loop::template Storage<SourceA, SourceB> tiles;
            BlockStaging<Shape> staging;
            int overflowed[Shape::waves];
        };
        [[no_unique_address]] typename Task::Storage task;
    };

    // A ring in LDS may leave room for fewer.
    static constexpr int resident_blocks =
        all_have<Arch, feature::direct_loads> ? smaller<int>(Tile::resident, Arch::shared_bytes / sizeof(SharedStorage))
                                              : Tile::resident;

    template <class Arguments>
    static void launch(const Queue& queue, const Arguments& arguments, int64_t blocks, int /*pair*/) {
        cw::launch<TiledKernel>(queue, {blocks},
                                {view_from<typename SourceA::View>(arguments.a),
                                 view_from<typename SourceB::View>(arguments.b), arguments.schedule,
                                 arguments.epilogue});
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        Task::for_each(params, shared.task, block, [&](Task task) CW_INLINE_LAMBDA {
            // A's source comes first, so that any loads of its own are in flight with those that decide the next line.
            const SourceA a(params.a, task.start_of_a());
            if (!task.is_needed()) return;
            const SourceB b(params.b, task.start_of_b());
            typename Shape::WaveSums sums;
            if (!multiply_boosted(params, shared, task, a, b, sums)) {
                task.for_each_pass(params,
                                   [&](Steps steps) CW_INLINE_LAMBDA { Loop::run(shared.tiles, a, b, steps, sums); });
            }
            if constexpr (requires { sums.settle(); }) sums.settle();
            // RDNA's scalar registers cannot hold the larger epilogues through the main loop, nor any beside the large
            // FMA tile.
            constexpr bool is_large_fma = !Atom::on_matrix_cores && Tile::m * Tile::n >= 128 * 128;
            const bool rereads = (all_have<Arch, feature::wmma> && sizeof(Final) > sizeof(Epilogue)) ||
                                 (is_large_fma && chip_has<feature::wmma>());
            task.store(sums, rereads ? reread(params.epilogue) : params.epilogue, shared.staging);
        });
    }

  private:
    // Where the atom would flush subnormals, a tile is first tried at the full rate, boosted. If an input is too large
    // for that, some sum is not finite: then this returns false, and the sums are zero again.
    static CW_DEVICE bool multiply_boosted(const Params& params, SharedStorage& shared, const Task& task,
                                           const SourceA& a, const SourceB& b, typename Shape::WaveSums& sums) {
        if constexpr (MayFlush<Atom>) {
            if (!Atom::flushes()) return false;
            task.for_each_pass(params,
                               [&](Steps steps) CW_INLINE_LAMBDA { Loop::run(shared.tiles, a, b, steps, sums, true); });
            const bool wave_overflowed = ballot(!sums.remove_boost()) != 0;
            shared_sync();
            const int own =
                compiler_is_older ? opaque(thread_index()) / Arch::wave_size : wave_index<Arch::wave_size>();
            shared.overflowed[own] = wave_overflowed ? 1 : 0;
            shared_sync();
            int overflowed = 0;
            CW_UNROLL
            for (int wave = 0; wave < Shape::waves; ++wave) overflowed |= shared.overflowed[wave];
            shared_sync();
            if (wave_uniform(overflowed) == 0) return true;
            sums = {};
        }
        return false;
    }
};

template <std::derived_from<TileSchedule> Schedule, class Form>
class TiledTask<Schedule, Form> {
  public:
    struct Storage {};

    template <class Params, class Visit>
    static CW_DEVICE void for_each(const Params& params, Storage& /*storage*/, int64_t block, const Visit& visit) {
        const int item = static_cast<int>(block);
        CW_NO_UNROLL
        for (int index = 0; index < params.schedule.segments(item); ++index) {
            if (index > 0) shared_sync(); // the segment before has left the staging tiles
            visit(TiledTask(params.schedule, item, index));
        }
    }

    [[nodiscard]] CW_DEVICE Start start_of_a() const { return {origin().batch, origin().row}; }
    [[nodiscard]] CW_DEVICE Start start_of_b() const { return {origin().batch, origin().column}; }
    static CW_DEVICE bool is_needed() { return true; }

    template <class Params, class Multiply>
    CW_DEVICE void for_each_pass(const Params& /*params*/, const Multiply& multiply) const {
        Steps steps = segment_.steps;
        if constexpr (!Form::Shape::Atom::on_matrix_cores) { // whose loop needs the three registers that this frees
            steps = {wave_uniform(steps.first), wave_uniform(steps.count), wave_uniform(steps.rotation)};
        }
        multiply(steps);
    }

    template <class Sums, class Final, class Staging>
    CW_DEVICE void store(const Sums& sums, const Final& epilogue, Staging& staging) const {
        shared_sync();
        // Worked out again, since keeping it would take registers from the main loop.
        const Segment segment = schedule_.segment(wave_uniform(item_), index_);
        staging.finish(sums, SegmentOutput(epilogue, schedule_, segment), schedule_.origin_of(segment.tile));
    }

  private:
    CW_DEVICE TiledTask(const Schedule& schedule, int item, int index)
        : schedule_(schedule), item_(item), index_(index), segment_(schedule.segment(item, index)) {}

    [[nodiscard]] CW_DEVICE Origin origin() const { return schedule_.origin_of(segment_.tile); }

    const Schedule& schedule_;
    int item_;
    int index_;
    Segment segment_;
};

} // namespace cw
