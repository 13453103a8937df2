// The main loop for loads that pass through registers: on AMD's chips before gfx950, and for any chip's FMA units.
//
// 64 KiB of LDS holds one step of the largest tile and no more, so later steps wait in registers. Every wave both
// loads and multiplies, and no phase is without matrix instructions: LDS reads, LDS writes and global loads are
// each spread among the products of the group before them.
#pragma once

#include "tile/product/interleave.hpp"
#include "tile/product/schedule.hpp"

namespace cw {

// A slice whose chunks change form on their way into the tile. That waits until then, so the load stays in flight.
template <class Slice>
concept WritesItsOwnChunks = Slice::writes_its_own_chunks;

template <class Shape>
concept Unpacks = Shape::unpacks;

// What such a slice's `load` gives, if that is more than a chunk.
template <class Layout>
auto held_by() {
    if constexpr (requires { typename Layout::Held; }) {
        return typename Layout::Held{};
    } else {
        return Chunk{};
    }
}

// A thread's share of one step of one operand, between global and shared memory.
template <class Layout>
struct StagedChunks {
    using Element = typename Layout::Element;
    static constexpr int writes = Layout::transposes ? per_chunk<Element> : Layout::copies;
    static constexpr int pieces = writes + Layout::copies;

    decltype(held_by<Layout>()) chunks[Layout::copies];

    template <class Slice>
    CW_DEVICE void fetch(const Slice& slice) {
        CW_UNROLL
        for (int copy = 0; copy < Layout::copies; ++copy) chunks[copy] = slice.load(copy);
    }

    // Moves the chunks to the tile and sends for those of `next`, one instruction a piece.
    template <class Slice>
    CW_DEVICE void refill_piece(typename Layout::Tile& tile, const Slice& next, int piece) {
        if (piece >= writes) {
            chunks[piece - writes] = next.load(piece - writes);
        } else if constexpr (WritesItsOwnChunks<Slice>) {
            next.write(tile, piece, chunks[piece]);
        } else {
            write(tile, piece);
        }
    }

    CW_DEVICE void write(typename Layout::Tile& tile, int piece) const {
        if constexpr (Layout::transposes) {
            store(tile.at(Layout::first(), {piece, 0}), column(piece));
        } else {
            store(tile.at(Layout::first(), Layout::shift(piece)), chunks[piece]);
        }
    }

  private:
    static constexpr int column_words = Layout::copies * sizeof(Element) / 4;

    // Element `index` of every chunk.
    [[nodiscard]] CW_DEVICE Vector<uint32_t, column_words> column(int index) const {
        Vector<uint32_t, column_words> words;
        CW_UNROLL
        for (int word = 0; word < column_words; ++word) {
            if constexpr (sizeof(Element) == 4) {
                words[word] = chunks[word][index];
            } else {
                const uint32_t low = chunks[2 * word][index / 2];
                const uint32_t high = chunks[2 * word + 1][index / 2];
                words[word] = index % 2 == 0 ? pick_bytes<0, 1, 4, 5>(low, high) : pick_bytes<2, 3, 6, 7>(low, high);
            }
        }
        return words;
    }
};

// `Prefetch` steps are in flight from global memory.
template <class ShapeType, int Prefetch = 1, Overlap Cover = Overlap::intrawave>
struct StagedLoop {
    using Shape = ShapeType;

    template <int Outer, Major Order>
    using Layout = CopyLayout<typename Shape::Element, Outer, Shape::threads, Order, Filling::transposing>;

    template <class SourceA, class SourceB>
    struct Storage {
        typename SourceA::Layout::Tile a;
        typename SourceB::Layout::Tile b;
    };

    // Other waves may still be reading `tiles` when it returns. For `boosted` see MfmaAtom.
    template <class SourceA, class SourceB>
    static CW_DEVICE void run(Storage<SourceA, SourceB>& tiles, const SourceA& a, const SourceB& b, Steps steps,
                              typename Shape::WaveSums& sums, bool boosted = false) {
        using ChunksA = StagedChunks<typename SourceA::Layout>;
        using ChunksB = StagedChunks<typename SourceB::Layout>;
        constexpr int products = Shape::WaveSums::instructions;
        // Those that hide the refill; the rest hide the next reads, and any unpacking.
        constexpr int early_products = products * (Unpacks<Shape> ? 3 : 6) / 8;
        constexpr int waiting = all_have<typename Shape::Arch, feature::split_barriers> ? products / 8 : 0; // a barrier
        constexpr int reads = Shape::Operands::pieces;
        constexpr int refills = ChunksA::pieces + ChunksB::pieces;
        // NVIDIA's assembler has no scheduling fence. Beside a large tile of plain FMAs it reads ahead until it spills.
        constexpr bool holds_groups_apart = !Shape::Atom::on_matrix_cores && Shape::m >= 128;

        ChunksA chunks_a[Prefetch];
        ChunksB chunks_b[Prefetch];
        typename Shape::Operands operands[2];

        // Each of these makes the accesses of a phase, as a function from a piece's number to its instruction.
        const auto reading = [&](int group) CW_INLINE_LAMBDA {
            return [&, group](int piece) CW_INLINE_LAMBDA { operands[group % 2].read_piece(tiles, group, piece); };
        };
        const auto refilling = [&](int slot, const auto& next_a, const auto& next_b) CW_INLINE_LAMBDA {
            return [&, slot](int piece) CW_INLINE_LAMBDA {
                if (piece < ChunksA::pieces) return chunks_a[slot].refill_piece(tiles.a, next_a, piece);
                chunks_b[slot].refill_piece(tiles.b, next_b, piece - ChunksA::pieces);
            };
        };
        const auto multiplying = [&](int first, int last) CW_INLINE_LAMBDA {
            return [&, first, last]() CW_INLINE_LAMBDA {
                sums.add_product(operands[1].a, operands[1].b, first, last);
                if (first < last) schedule_fence();
            };
        };

        CW_UNROLL
        for (int slot = 0; slot < Prefetch; ++slot) {
            chunks_a[slot].fetch(a.slice(steps[slot]));
            chunks_b[slot].fetch(b.slice(steps[slot]));
        }
        const auto second_a = a.slice(steps[Prefetch]);
        const auto second_b = b.slice(steps[Prefetch]);
        const auto first_refill = refilling(0, second_a, second_b);
        CW_UNROLL
        for (int piece = 0; piece < refills; ++piece) first_refill(piece);
        shared_sync();
        operands[0].read(tiles, 0);

        // Turns past the last multiply zeros.
        CW_NO_UNROLL
        for (int turn = 0; turn < steps.count; turn += Prefetch) {
            CW_UNROLL
            for (int ahead = 1; ahead <= Prefetch; ++ahead) {
                CW_UNROLL
                for (int group = 0; group + 2 < Shape::groups; ++group) {
                    interleave<reads, 0, products, Cover>(reading(group + 1), sums, operands[group % 2], boosted);
                    if constexpr (holds_groups_apart) wave_sync();
                }
                const auto next = interleave_and_slice<reads, Cover, Shape>(
                    reading(Shape::groups - 1), sums, operands[0], a, b, steps, turn + ahead + Prefetch, boosted);
                if constexpr (holds_groups_apart) wave_sync();
                const auto refill = refilling(ahead % Prefetch, next.a, next.b);
                // The last group is in registers, so the tiles are free.
                shared_sync_beside(multiplying(0, waiting));
                interleave<refills, waiting, early_products - waiting, Cover>(refill, sums, operands[1], boosted);
                shared_sync_beside(multiplying(early_products - waiting, early_products));
                interleave<reads, early_products, products, Cover>(reading(0), sums, operands[1], boosted);
            }
        }
    }
};

} // namespace cw
