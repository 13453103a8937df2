// One tile times one vector. All threads form products, whatever rows they belong to, and leave them in shared memory;
// then teams of lanes add up the rows.
#pragma once

#include "ops/sparse/product/tiles.hpp"
#include "platform/device/lane_votes.hpp"
#include "tile/wave.hpp"

namespace cw::sparse {

template <class Chip, class Types, int Threads, int SlotsPerThread, int ResidentBlocks>
struct BalancedKernel : KernelDefaults {
    using Arch = Chip;
    using Scalar = typename Types::Scalar;
    using Index = typename Types::Index;
    using Params = TiledParams<Scalar>;
    using SharedStorage = StagedTile<Types, Scalar, Threads, SlotsPerThread>;
    using Entries = SlotEntries<Types, Threads, SlotsPerThread>;
    static constexpr int wave_size = Arch::wave_size;
    static constexpr int threads = Threads;
    static constexpr int resident_blocks = ResidentBlocks;
    // A row that gives each lane of its team more terms is left to the whole wave.
    static constexpr int most_terms_a_lane = 39;

    // Multiplies the values by x, unless any of their columns is bad. One test of the largest column takes three
    // instructions an entry fewer than a test of each.
    template <int Count>
    static CW_DEVICE bool try_to_multiply(SlotEntries<Types, Threads, Count>& entries, const Dense& b, int64_t batch,
                                          int64_t column) {
        using Unsigned = std::make_unsigned_t<Index>;
        Unsigned largest = 0;
        CW_UNROLL
        for (const Index each : entries.columns) largest = larger(largest, static_cast<Unsigned>(each));
        if (largest >= static_cast<Unsigned>(b.rows)) return false;

        Scalar factors[Count];
        Types::with_stored(b.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            const Strided<T, Types::fixed> x{pinned(element_of<T>(b, batch, 0, column)), b.row_stride};
            CW_UNROLL
            for (int step = 0; step < Count; ++step) factors[step] = convert<Scalar>(x[entries.columns[step]]);
        });
        CW_UNROLL
        for (int step = 0; step < Count; ++step) entries.values[step] = entries.values[step] * factors[step];
        return true;
    }

    // For a thread that has a bad column: its slots again, one at a time.
    static CW_DEVICE void mend_products(const Operands<Scalar>& operands, int64_t batch, int64_t column, Tile rest,
                                        SharedStorage& shared) {
        CW_NO_UNROLL
        for (int slot = thread_index(); thread_index() < rest.end; slot += Threads) {
            SlotEntries<Types, Threads, 1> entry(operands.a, batch, rest);
            shared.entries[slot] = try_to_multiply(entry, operands.b, batch, column) ? entry.values[0] : Scalar{};
            rest.end -= Threads;
            rest.first_slot += Threads;
        }
    }

    // `count` may be negative.
    template <int Stride>
    static CW_DEVICE Scalar add_products(const Scalar* products, int count) {
        constexpr int together = 8;
        Scalar sum{};
        CW_NO_UNROLL
        for (; count > 0; count -= together * Stride, products += together * Stride) {
            CW_UNROLL
            for (int step = 0; step < together; ++step) {
                if (step * Stride < count) sum += products[step * Stride];
            }
        }
        return sum;
    }

    // For the whole wave. The first member of each team gets its row's sum.
    static CW_DEVICE Scalar add_row(const SharedStorage& shared, Span span, int shift) {
        const int lane = lane_index<wave_size>();
        const int members = 1 << shift;
        const int member = lane & (members - 1);
        const int length = span.end - span.begin;
        const int share = ((length + members - 1) >> shift) | 1; // odd, so that the members read different banks
        const bool is_long = share > most_terms_a_lane;
        const int count = is_long ? 0 : smaller(share, length - member * share);
        Scalar sum = add_products<1>(shared.entries + span.begin + member * share, count);
        CW_NO_UNROLL
        for (int distance = 1; distance < members; distance *= 2) sum += shuffle(sum, lane ^ distance);

        for (auto votes = static_cast<Votes<wave_size>>(ballot(is_long && member == 0)); votes != 0;
             votes &= votes - 1) {
            const int owner = first_voter(votes);
            const Span whole = shuffle(span, owner);
            const Scalar total = lane_sum<wave_size>(
                add_products<wave_size>(shared.entries + whole.begin + lane, whole.end - whole.begin - lane));
            if (lane == owner) sum = total;
        }
        return sum;
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        admit_next_launch();
        const Operands<Scalar>& operands = params.operands;
        // The columns of c come first, so that they find each other's tile in the cache.
        const auto [column, tile_index, batch] = place_of(block, operands.c.columns, params.tiling.tiles);
        const Tile tile = Tile::of<Index>(params.tiling, operands.a, batch, tile_index);

        Entries entries(operands.a, batch, tile);
        shared.begin_spans(operands.a, batch, tile);
        const bool multiplied = try_to_multiply(entries, operands.b, batch, column);
        CW_UNROLL
        for (int step = 0; step < SlotsPerThread; ++step) {
            const int slot = thread_index() + step * Threads;
            if (slot < tile.end) shared.entries[slot] = entries.values[step];
        }
        if (!multiplied) {
            mend_products(operands, batch, column, tile, shared);
            if (is_first_reading(operands.a, batch, column)) tile.count_bad_entries(operands.a, batch, Threads);
        }
        shared.finish_spans(operands.a, batch, tile);

        // The fewer the rows, the larger the teams.
        int shift = 0;
        while ((1 << shift) < wave_size && tile.open_row < Threads >> (shift + 1)) ++shift;
        const TileOutput<Types, 1> output(params, tile, batch, tile_index, column);
        const int team = lane_index<wave_size>() >> shift;
        const bool leads = lane_index<wave_size>() == team << shift;
        CW_NO_UNROLL
        for (int first = wave_index<wave_size>() * wave_size >> shift; first <= tile.open_row;
             first += Threads >> shift) {
            const int row = first + team;
            const Scalar sum = add_row(shared, row <= tile.open_row ? load<Span>(&shared.span(row)) : Span{}, shift);
            if (leads && row <= tile.open_row) output.write(row, {sum});
        }
    }
};

} // namespace cw::sparse
