// The main loop for gfx950, whose loads go straight to a ring of steps in LDS. A step has one barrier, which both
// publishes the next step and frees this one.
#pragma once

#include "tile/product/interleave.hpp"
#include "tile/product/schedule.hpp"

namespace cw {

template <class Layout>
CW_DEVICE Chunk* landing_place(typename Layout::Tile& tile, int wave, int copy) {
    return reinterpret_cast<Chunk*>(&tile) + Layout::landing(wave, copy);
}

template <class ShapeType, int Stages, Overlap Cover>
struct DirectLoop {
    using Shape = ShapeType;
    using Arch = typename Shape::Arch;
    static_assert(all_have<Arch, feature::direct_loads> && Stages >= 2);

    template <int Outer, Major Order>
    using Layout = CopyLayout<typename Shape::Element, Outer, Shape::threads, Order, Filling::direct>;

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
        constexpr int products = Shape::WaveSums::instructions;
        constexpr int reads = Shape::Operands::pieces;
        constexpr int copies_a = SourceA::Layout::copies;
        constexpr int copies = copies_a + SourceB::Layout::copies;
        constexpr bool aims_early = Shape::groups > 2; // among products that have nothing else to hide
        const int wave = wave_uniform(wave_index<Arch::wave_size>());
        typename Shape::Operands operands[2];
        ChunkAddress sources[copies];

        const auto read = [&](int stage, int group, int piece)
                              CW_INLINE_LAMBDA { operands[group % 2].read_piece(ring.stages[stage], group, piece); };
        const auto aim = [&](const auto& next_a, const auto& next_b, int copy) CW_INLINE_LAMBDA {
            ChunkAddress& from = sources[copy];
            from = copy < copies_a ? next_a.address(copy) : next_b.address(copy - copies_a);
            from.offset = opaque(from.wanted ? from.offset : window_bytes);
        };
        const auto fill = [&](int stage, int copy) CW_INLINE_LAMBDA {
            auto& tiles = ring.stages[stage];
            Chunk* const place = copy < copies_a
                                     ? landing_place<typename SourceA::Layout>(tiles.a, wave, copy)
                                     : landing_place<typename SourceB::Layout>(tiles.b, wave, copy - copies_a);
            load_chunk_directly<Arch>(place, sources[copy].base, sources[copy].offset);
        };

        CW_NO_UNROLL
        for (int stage = 0; stage < Stages; ++stage) {
            const auto first_a = a.slice(steps[stage]);
            const auto first_b = b.slice(steps[stage]);
            CW_UNROLL
            for (int copy = 0; copy < copies; ++copy) {
                aim(first_a, first_b, copy);
                fill(stage, copy);
            }
        }
        wait_direct_loads<Arch, (Stages - 1) * copies>();
        shared_sync();
        operands[0].read(ring.stages[0], 0);

        int stage = 0;
        CW_NO_UNROLL
        for (int turn = 0; turn < steps.count; ++turn) {
            const int following = stage + 1 < Stages ? stage + 1 : 0;
            const auto next =
                interleave_and_slice<reads, Cover, Shape>([&](int piece) CW_INLINE_LAMBDA { read(stage, 1, piece); },
                                                          sums, operands[0], a, b, steps, turn + Stages);
            CW_UNROLL
            for (int group = 1; group + 1 < Shape::groups; ++group) {
                constexpr int share = divide_up(copies, larger(Shape::groups - 2, 1));
                interleave<reads + share, 0, products, Cover, 1>(
                    [&](int piece) CW_INLINE_LAMBDA {
                        if (piece < reads) return read(stage, group + 1, piece);
                        const int copy = (group - 1) * share + piece - reads;
                        if (copy < copies) aim(next.a, next.b, copy);
                    },
                    sums, operands[group % 2]);
            }
            wait_direct_loads<Arch, (Stages - 2) * copies>();
            shared_sync(); // the last group is in registers
            interleave<reads + copies, 0, products, Cover, 0>(
                [&](int piece) CW_INLINE_LAMBDA {
                    if (piece < reads) return read(following, 0, piece);
                    if constexpr (!aims_early) aim(next.a, next.b, piece - reads);
                    fill(stage, piece - reads);
                },
                sums, operands[1]);
            stage = following;
        }
        wait_direct_loads<Arch, 0>(); // the zeros past the end must land before the memory is reused
    }
};

} // namespace cw
