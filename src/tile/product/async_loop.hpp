// The main loop for mma.sync: cp.async keeps a ring of steps filling while the oldest is multiplied.
#pragma once

#include "tile/atoms/register_tile.hpp"
#include "tile/product/operand.hpp"
#include "tile/product/schedule.hpp"

namespace cw {

template <class ShapeType, int Stages>
struct AsyncLoop {
    using Shape = ShapeType;
    using Arch = typename Shape::Arch;
    static_assert(all_have<Arch, feature::async_copy> && Stages >= 2);

    template <int Outer, Major Order>
    using Layout = CopyLayout<typename Shape::Element, Outer, Shape::threads, Order, Filling::plain>;

    template <class SourceA, class SourceB>
    struct Storage {
        struct {
            typename SourceA::Layout::Tile a;
            typename SourceB::Layout::Tile b;
        } stages[Stages];
    };

    // Other waves may still be reading `ring` when it returns.
    template <class SourceA, class SourceB>
    static CW_DEVICE void run(Storage<SourceA, SourceB>& ring, const SourceA& a, const SourceB& b, Steps steps,
                              typename Shape::WaveSums& sums) {
        // A step's copies are issued in shares between the products, so that they never queue up behind each other.
        constexpr int shares = Shape::groups - 1;
        const auto start_copies = [&](int stage, int turn, int share) CW_INLINE_LAMBDA {
            start_share<shares>(a, steps[turn], ring.stages[stage].a, share);
            start_share<shares>(b, steps[turn], ring.stages[stage].b, share);
            if (share == shares - 1) commit_async_copies<Arch>();
        };
        const auto await_step = []() CW_INLINE_LAMBDA {
            wait_async_copies<Arch, Stages - 2>();
            shared_sync();
        };

        CW_NO_UNROLL
        for (int stage = 0; stage < Stages - 1; ++stage) {
            CW_UNROLL
            for (int share = 0; share < shares; ++share) start_copies(stage, stage, share);
        }
        await_step();
        typename Shape::Operands operands[2];
        operands[0].read(ring.stages[0], 0);

        int reading = 0;
        int filling = Stages - 1;
        CW_NO_UNROLL
        for (int turn = 0; turn < steps.count; ++turn) {
            CW_UNROLL
            for (int group = 0; group < Shape::groups; ++group) {
                if (group == shares) {
                    // The barrier that publishes the next step also frees this one, whose last group is in registers.
                    await_step();
                    filling = reading;
                    reading = reading + 1 < Stages ? reading + 1 : 0;
                }
                operands[(group + 1) % 2].read(ring.stages[reading], (group + 1) % Shape::groups);
                if (group < shares) start_copies(filling, turn + Stages - 1, group);
                sums.add_product(operands[group % 2].a, operands[group % 2].b);
            }
        }
        wait_async_copies<Arch, 0>(); // the zeros past the end must land before the memory is reused
    }

  private:
    template <int Shares, class Source>
    static CW_DEVICE void start_share(const Source& source, int step, typename Source::Layout::Tile& tile, int share) {
        using Copies = typename Source::Layout;
        const auto slice = source.slice(step);
        CW_UNROLL
        for (int copy = 0; copy < Copies::copies; ++copy) {
            if (copy * Shares / Copies::copies != share) continue;
            const ChunkAddress from = slice.address(copy);
            copy_chunk_async<Arch>(tile.at(Copies::first(), Copies::shift(copy)), from.base, from.offset, from.wanted);
        }
    }
};

} // namespace cw
