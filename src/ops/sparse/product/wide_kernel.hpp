// One tile times a panel of b's columns, with the lanes along those columns. The tile's entries wait in shared memory.
// Teams of lanes take neighbouring rows at the same time, since in a mesh those read the same rows of b, which then
// come from the first-level cache. A long row is shared by all the teams.
#pragma once

#include "ops/sparse/product/tiles.hpp"
#include "tile/wave.hpp"

namespace cw::sparse {

constexpr int most_team_members = 32;

// A lane has `Width` neighbouring columns, and `Depth` rows of b in flight.
template <int WaveSize, class Types, int Width, int Depth, int SlotsPerThread, int ResidentBlocks>
struct WideKernel : KernelDefaults {
    using Arch = Wave<WaveSize>;
    using Scalar = typename Types::Scalar;
    using Index = typename Types::Index;
    using Sums = Vector<Scalar, Width>;
    using Params = TiledParams<Scalar>;
    static constexpr int threads = 256;
    static constexpr int resident_blocks = ResidentBlocks;
    static constexpr int width = Width;
    static constexpr int waves = threads / WaveSize;
    static constexpr int slots = threads * SlotsPerThread;
    static constexpr int longest_team_row = 96;

    struct alignas(sizeof(Index) + sizeof(Scalar) == 8 ? 8 : 16) Entry {
        Index column; // -1 if it is skipped, and the value is then 0
        Scalar value;
    };
    using Staged = StagedTile<Types, Entry, threads, SlotsPerThread>;

    struct SharedStorage {
        Staged tile;
        Sums wave_sums[waves][most_team_members];
        int long_rows[slots / longest_team_row];
        int long_row_count;
        bool skips[waves]; // whether the wave met a column that is out of range
    };

    // Returns whether an entry is to be skipped. Ends with a barrier.
    static CW_DEVICE bool stage(const Matrix& a, int64_t batch, const Tile& tile, SharedStorage& shared) {
        const SlotEntries<Types, threads, SlotsPerThread> entries(a, batch, tile);
        shared.tile.begin_spans(a, batch, tile);
        bool skips = false;
        CW_UNROLL
        for (int step = 0; step < SlotsPerThread; ++step) {
            const int slot = thread_index() + step * threads;
            if (slot >= tile.end) continue;
            const bool good = in_range(entries.columns[step], static_cast<Index>(a.column_count));
            store(&shared.tile.entries[slot],
                  Entry{good ? entries.columns[step] : -1, good ? entries.values[step] : Scalar{}});
            skips |= !good;
        }
        skips = ballot(skips) != 0;
        if (lane_index<WaveSize>() == 0) shared.skips[wave_index<WaveSize>()] = skips;
        shared.tile.finish_spans(a, batch, tile);
        CW_UNROLL
        for (const bool in_wave : shared.skips) skips |= in_wave;
        return skips;
    }

    // A lane's columns of b.
    class Panel {
      public:
        CW_DEVICE Panel(const Dense& b, int64_t batch, int64_t column, bool skips) : dtype_(b.dtype), skips_(skips) {
            Types::with_stored(dtype_, [&]<class T>(T) CW_INLINE_LAMBDA {
                top_ = pinned(reinterpret_cast<const char*>(element_of<T>(b, batch, 0, column)));
                row_bytes_ = static_cast<Unsigned>(b.row_stride * sizeof(T));
            });
            if constexpr (Types::fixed) row_bytes_ = opaque(row_bytes_); // or the products are widened to 64 bits
        }

        // Times `count` entries, which may be negative.
        CW_DEVICE Sums times(const Entry* entries, int count) const {
            constexpr int careful_depth = smaller(Depth, 4);
            Sums sums{};
            Types::with_stored(dtype_, [&]<class T>(T) CW_INLINE_LAMBDA {
                if constexpr (Types::fixed) {
                    CW_NO_UNROLL
                    for (; count >= Depth && !skips_; count -= Depth, entries += Depth)
                        add<T, Depth, false>(sums, entries, Depth);
                }
                CW_NO_UNROLL
                for (; count > 0; count -= careful_depth, entries += careful_depth)
                    add<T, careful_depth, true>(sums, entries, count);
            });
            return sums;
        }

      private:
        using Unsigned = std::make_unsigned_t<Index>;

        template <class T, int Count, bool Careful>
        CW_DEVICE void add(Sums& sums, const Entry* first, int count) const {
            using Stored = Vector<T, Width>;
            Entry entries[Count];
            Stored rows[Count];
            CW_UNROLL
            for (int part = 0; part < Count; ++part)
                entries[part] = part < count ? load<Entry>(first + part) : Entry{-1, {}};
            CW_UNROLL
            for (int part = 0; part < Count; ++part) {
                const char* row = top_ + uint64_t{static_cast<Unsigned>(entries[part].column)} * row_bytes_;
                rows[part] = !Careful || entries[part].column >= 0 ? load_constant<Stored>(row) : Stored{};
            }
            CW_UNROLL
            for (int part = 0; part < Count; ++part) {
                CW_UNROLL
                for (int index = 0; index < Width; ++index) {
                    sums[index] = multiply_add(entries[part].value, convert<Scalar>(rows[part][index]), sums[index]);
                }
            }
        }

        const char* top_ = nullptr;
        Unsigned row_bytes_ = 0;
        cw_dtype dtype_;
        bool skips_;
    };

    static CW_DEVICE void add_to(Sums& sums, const Sums& terms) {
        CW_UNROLL
        for (int index = 0; index < Width; ++index) sums[index] += terms[index];
    }

    // For the whole block. The first team gets the total.
    static CW_DEVICE Sums add_teams(Sums sums, int members, SharedStorage& shared) {
        const int lane = lane_index<WaveSize>();
        CW_NO_UNROLL
        for (int distance = members; distance < WaveSize; distance *= 2) add_to(sums, shuffle(sums, lane ^ distance));
        shared_sync(); // the row before has been read
        if (lane < members) shared.wave_sums[wave_index<WaveSize>()][lane] = sums;
        shared_sync();
        if (thread_index() >= members) return sums;
        CW_NO_UNROLL
        for (int wave = 1; wave < waves; ++wave) add_to(sums, shared.wave_sums[wave][lane]);
        return sums;
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        admit_next_launch();
        const Operands<Scalar>& operands = params.operands;
        const int shift = params.lane_shift;
        // The tiles come first, so that one panel of b has the cache to itself.
        const auto [tile_index, panel_index, batch] =
            place_of(block, params.tiling.tiles, divide_up(operands.c.columns, Width * most_team_members));
        const Tile tile = Tile::of<Index>(params.tiling, operands.a, batch, tile_index);
        if (thread_index() == 0) shared.long_row_count = 0;
        const bool skips = stage(operands.a, batch, tile, shared);
        if (skips && is_first_reading(operands.a, batch, panel_index))
            tile.count_bad_entries(operands.a, batch, threads);

        const int teams = threads >> shift;
        const int team = thread_index() >> shift;
        const int member = thread_index() - (team << shift);
        const int64_t column = (panel_index * most_team_members + member) * Width;
        const bool has_columns = column < operands.c.columns;
        const Panel panel(operands.b, batch, column, skips);
        const TileOutput<Types, Width> output(params, tile, batch, tile_index, column);

        constexpr int most_long_rows = slots / longest_team_row; // more would have to overlap, which is bad input
        CW_NO_UNROLL
        for (int row = team; row <= tile.open_row && has_columns; row += teams) {
            const auto span = load<Span>(&shared.tile.span(row));
            if (span.end - span.begin <= longest_team_row) {
                output.write(row, panel.times(shared.tile.entries + span.begin, span.end - span.begin));
            } else if (member == 0) {
                const int index = atomic_add(&shared.long_row_count, 1);
                if (index < most_long_rows) shared.long_rows[index] = row;
            }
        }
        shared_sync();

        CW_NO_UNROLL
        for (int index = 0; index < smaller(shared.long_row_count, most_long_rows); ++index) {
            const int row = shared.long_rows[index];
            const auto span = load<Span>(&shared.tile.span(row));
            const int share = (((span.end - span.begin) << shift) + threads - 1) / threads;
            const int first = smaller<int>(span.begin + team * share, span.end);
            const Sums part =
                panel.times(shared.tile.entries + first, has_columns ? smaller(share, span.end - first) : 0);
            const Sums total = add_teams(part, 1 << shift, shared);
            if (team == 0 && has_columns) output.write(row, total);
        }
    }
};

} // namespace cw::sparse
