// Load balance for any matrix, after Merrill and Garland's merge path. A matrix in row order is read as one sequence of
// items: each row's entries, then the row's end. Tiles of equally many items cost about the same, however long or empty
// the rows are. A product is three launches: find where the tiles start, multiply, and finish the rows that cross a
// tile's edge, in a fixed order.
#pragma once

#include "ops/sparse/product/methods.hpp"
#include "platform/device/next_launch.hpp"

namespace cw::sparse {

// The rows that have ended, and the entries that have passed, before a tile.
struct alignas(16) TileStart {
    int64_t row;
    int64_t entry;
};

struct Tiling {
    int items; // in a tile
    int64_t tiles;
    TileStart* starts; // [the matrix's batches][tiles + 1]
    void* edges; // [c's batches][tiles][2][n]: a tile's sums for its first row, and for the row that it leaves open

    [[nodiscard]] CW_DEVICE const TileStart* starts_of(const Matrix& a, int64_t batch) const {
        return starts + (a.batches > 1 ? batch * (tiles + 1) : 0);
    }
    template <class Scalar>
    [[nodiscard]] CW_DEVICE Scalar* edge(const Dense& c, int64_t batch, int64_t tile, bool open) const {
        return static_cast<Scalar*>(edges) + ((batch * tiles + tile) * 2 + (open ? 1 : 0)) * c.columns;
    }
};

template <class Scalar>
struct TiledParams {
    Operands<Scalar> operands;
    Tiling tiling;
    int lane_shift; // the wide kernel's: log2 of the lanes that share a row
};

// The host's side, for a kernel whose tiles have `items` items.
class TiledProduct {
  public:
    TiledProduct(const Product& product, const Matrix& prepared, int items);

    [[nodiscard]] size_t workspace_bytes() const { return layout_.bytes(); }
    [[nodiscard]] Tiling start(const Queue& queue, void* workspace) const;
    void finish(const Queue& queue, const Tiling& tiling) const;

  private:
    const Product& product_;
    const Matrix& a_;
    int items_;
    int64_t tiles_;
    WorkspaceLayout layout_;
    size_t starts_;
    size_t edges_;
};

// The slots of one row's entries in a tile.
struct alignas(4) Span {
    uint16_t begin;
    uint16_t end;
};

// A tile's entries go to slots, of which the first stands for an entry at the start of a cache line.
constexpr int slot_alignment = 32;

struct Tile {
    int64_t first_row;
    int64_t first_slot; // the entry that it stands for
    int begin;          // slots
    int end;
    int open_row; // counted from `first_row`: the rows before it end in this tile

    // Bad offsets or a false promise of order make starts that do not ascend, hence the clamps.
    template <class Index>
    static CW_DEVICE Tile of(const Tiling& tiling, const Matrix& a, int64_t batch, int64_t index) {
        const auto start = load_constant<TileStart>(tiling.starts_of(a, batch) + index);
        const auto next = load_constant<TileStart>(tiling.starts_of(a, batch) + index + 1);
        const auto distance = [](int64_t from, int64_t to, int most) CW_INLINE_LAMBDA {
            return static_cast<int>(clamped<Index>(static_cast<Index>(to - from), 0, most));
        };
        const auto begin = static_cast<int>(start.entry & (slot_alignment - 1));
        const int entries = distance(start.entry, next.entry, tiling.items);
        return {start.row, start.entry - begin, begin, begin + entries,
                distance(start.row, next.row, tiling.items - entries)};
    }

    // For a thread that has skipped one of its slots. That may have been no entry of the matrix, or another tile's.
    CW_DEVICE void count_bad_entries(const Matrix& a, int64_t batch, int threads) const {
        const int slot = thread_index() + (thread_index() < begin ? threads : 0);
        count_bad_in_order(a, batch, first_slot + slot, first_slot + end, threads);
    }
};

// A tile in shared memory. The more entries it has the fewer rows, so the two grow towards each other. After the open
// row comes one more span, which takes the marks of rows that are out of place.
template <class Types, class Entry, int Threads, int SlotsPerThread>
struct StagedTile {
    static constexpr int slots = Threads * SlotsPerThread;
    static constexpr int items = slots - slot_alignment - 1;
    static_assert(sizeof(Entry) >= sizeof(Span) && slots <= UINT16_MAX);

    Entry entries[slots];

    CW_DEVICE Span& span(int row) { return reinterpret_cast<Span*>(entries + slots)[-1 - row]; }

    // The block finds the spans in two steps, and fills the entries between them, when it has registers to spare.
    // Both count the faults of order within the tile.
    CW_DEVICE void begin_spans(const Matrix& a, int64_t batch, const Tile& tile) {
        if (a.compressed) {
            with_indices<Types>(a.rows, batch, [&](auto offsets) CW_INLINE_LAMBDA {
                const bool open_row_exists = tile.first_row + tile.open_row < a.row_count;
                if (!spans_from_offsets(offsets.from(tile.first_row), open_row_exists, tile))
                    add_to_counter(a.bad_count, 1);
            });
            return;
        }
        CW_NO_UNROLL
        for (int row = thread_index(); row <= tile.open_row; row += Threads) span(row) = {};
    }

    // Ends with a barrier.
    CW_DEVICE void finish_spans(const Matrix& a, int64_t batch, const Tile& tile) {
        if (!a.compressed) {
            with_indices<Types>(a.rows, batch, [&](auto rows) CW_INLINE_LAMBDA {
                if (!spans_from_rows(rows.from(tile.first_slot + thread_index()), tile)) add_to_counter(a.bad_count, 1);
            });
        }
        shared_sync();
    }

  private:
    // This and the next return whether what this thread has read is in order.
    template <class Offsets>
    CW_DEVICE bool spans_from_offsets(const Offsets& offsets, bool open_row_exists, const Tile& tile) {
        using Offset = decltype(offsets[0]);
        const int last = tile.open_row + (open_row_exists ? 1 : 0);
        const auto first = static_cast<Offset>(tile.first_slot);
        const auto slot_of = [&](Offset offset) CW_INLINE_LAMBDA {
            return static_cast<uint16_t>(clamped<Offset>(offset, first + tile.begin, first + tile.end) - first);
        };
        using Unsigned = std::make_unsigned_t<Offset>;
        Unsigned signs = 0; // of the offsets and of their differences
        // Two neighbouring rows a thread. The second may be the spare span, which costs less than a branch.
        CW_NO_UNROLL
        for (int row = 2 * thread_index(); row <= tile.open_row; row += 2 * Threads) {
            const Offset edges[] = {offsets[row], offsets[smaller(row + 1, last)], offsets[smaller(row + 2, last)]};
            CW_UNROLL
            for (int step = 0; step < 2; ++step) {
                store(&span(row + step), Span{slot_of(edges[step]), slot_of(edges[step + 1])});
                const auto end = static_cast<Unsigned>(edges[step + 1]);
                signs |= end | (end - static_cast<Unsigned>(edges[step]));
            }
        }
        return static_cast<Offset>(signs) >= 0;
    }

    // Every change of row between two neighbours ends one span and begins another. `rows` starts at this thread's slot.
    template <class Rows>
    CW_DEVICE bool spans_from_rows(const Rows& rows, const Tile& tile) {
        using SignedRow = decltype(rows[0]);
        using Row = std::make_unsigned_t<SignedRow>;
        constexpr Row none = ~Row{0};
        Row before[SlotsPerThread];
        Row after[SlotsPerThread];
        const int left = tile.end - thread_index();
        CW_UNROLL
        for (int step = 0; step < SlotsPerThread; ++step) {
            const int ahead = step * Threads;
            const int past_begin = step == 0 ? thread_index() - tile.begin : 1;
            before[step] = past_begin > 0 && ahead <= left ? rows.read_once(ahead - 1) : none;
            after[step] = past_begin >= 0 && ahead < left ? rows.read_once(ahead) : none;
        }
        shared_sync(); // the spans are clear

        const auto span_of = [&](Row row) CW_INLINE_LAMBDA {
            return &span(static_cast<int>(smaller<Row>(row - static_cast<Row>(tile.first_row), tile.open_row + 1)));
        };
        bool in_order = true;
        CW_UNROLL
        for (int step = 0; step < SlotsPerThread; ++step) {
            if (step * Threads < left && (step > 0 || thread_index() >= tile.begin)) {
                in_order &= after[step] - static_cast<Row>(tile.first_row) <= static_cast<Row>(tile.open_row);
                in_order &= static_cast<SignedRow>(before[step]) <= static_cast<SignedRow>(after[step]);
            }
            if (before[step] == after[step]) continue;
            span_of(before[step])->end = span_of(after[step])->begin = thread_index() + step * Threads;
        }
        return in_order;
    }
};

// The slots `thread + step * Threads` of a tile. One past the tile's end has the column 0.
template <class Types, int Threads, int Count>
struct SlotEntries {
    typename Types::Index columns[Count];
    typename Types::Scalar values[Count];

    CW_DEVICE SlotEntries(const Matrix& a, int64_t batch, const Tile& tile) {
        const int64_t first = tile.first_slot + thread_index();
        const int left = tile.end - thread_index();
        with_indices<Types>(a.columns, batch, [&](auto all) CW_INLINE_LAMBDA {
            const auto mine = all.from(first);
            decltype(mine[0]) stored[Count];
            CW_UNROLL
            for (int step = 0; step < Count; ++step)
                stored[step] = step * Threads < left ? mine.read_once(step * Threads) : 0;
            CW_UNROLL
            for (int step = 0; step < Count; ++step) columns[step] = narrowed<typename Types::Index>(stored[step]);
        });
        Types::with_stored(a.values.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            const auto mine = view_of<T, Types::fixed>(a.values, batch).from(first);
            T stored[Count];
            CW_UNROLL
            for (int step = 0; step < Count; ++step) {
                stored[step] = step * Threads < left ? mine.read_once(step * Threads) : T{};
            }
            CW_UNROLL
            for (int step = 0; step < Count; ++step) values[step] = convert<typename Types::Scalar>(stored[step]);
        });
    }
};

// A row that lies wholly in the tile goes to c. The first and the open one wait for the launch that finishes them.
template <class Types, int Count>
class TileOutput {
  public:
    using Scalar = typename Types::Scalar;

    CW_DEVICE TileOutput(const TiledParams<Scalar>& params, const Tile& tile, int64_t batch, int64_t tile_index,
                         int64_t column)
        : rows_(params.operands, batch, tile.first_row, column),
          edges_(pinned(params.tiling.template edge<Scalar>(params.operands.c, batch, tile_index, false) + column)),
          columns_(params.operands.c.columns), open_row_(tile.open_row) {}

    CW_DEVICE void write(int row, const Vector<Scalar, Count>& sums) const {
        if (row != 0 && row != open_row_) return rows_.update(row, sums);
        store(edges_ + (row == open_row_ ? columns_ : 0), sums);
    }

  private:
    OutputRows<Types, Count> rows_;
    Scalar* edges_;
    int64_t columns_;
    int open_row_;
};

} // namespace cw::sparse
