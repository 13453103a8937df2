// The first and the last launch of a tiled product.
#include "ops/sparse/product/tiles.hpp"

#include "ops/sparse/product/open_sums.hpp"

namespace cw::sparse {

// A team of lanes for each tile, each of which probes one place a round. Larger teams take fewer rounds, but cost more
// in instructions and scattered reads than that saves.
template <int WaveSize>
struct FindTileStarts : KernelDefaults {
    using Arch = Wave<WaveSize>;
    static constexpr int threads = 256;
    static constexpr int resident_blocks = 4;
    static constexpr int members = 2;
    struct Params {
        Matrix a;
        Tiling tiling;
    };

    // The first of `count` places whose key is at least `item`, for the whole wave, with one search in each team. Keys
    // ascend from 0 to `last_key`. In a regular matrix they do so evenly, so the probes close in on where a straight
    // line puts the answer. That spares most rounds; after a miss, they spread over all that is left.
    template <class Key>
    static CW_DEVICE int64_t search(int64_t count, int64_t last_key, int64_t item, const Key& key_of) {
        const int member = thread_index() % members;
        const int leader = lane_index<WaveSize>() - member;
        int64_t low = 0;
        int64_t high = count;
        auto under = static_cast<float>(item); // how far the keys at either end are from the item
        auto over = static_cast<float>(last_key - item);
        bool guesses = true;
        while (ballot(low < high) != 0) {
            const int64_t left = high - low;
            auto step = static_cast<int64_t>(static_cast<uint64_t>(left) / (members + 1)) + 1;
            int64_t first = low + step - 1;
            if (guesses && left > 2 * members) {
                const float fraction = fminf(fmaxf(under * fast_reciprocal(under + over), 0), 1);
                step = (left >> 4) + 1;
                first = clamped(low + static_cast<int64_t>(fraction * static_cast<float>(left)) - members / 2 * step +
                                    step / 2,
                                low, high - members * step);
            }
            const int64_t probe = first + member * step;
            const int64_t excess = probe < high ? key_of(probe) - item : 0;
            const auto votes = static_cast<Votes<WaveSize>>(ballot(excess < 0));
            const int passed = count_votes(static_cast<uint32_t>(votes >> leader) & ((1U << members) - 1));
            const float before = shuffle(static_cast<float>(excess), leader + larger(passed - 1, 0));
            const float after = shuffle(static_cast<float>(excess), leader + smaller(passed, members - 1));
            if (passed > 0) low = first + (passed - 1) * step + 1, under = -before;
            if (passed < members) high = smaller(high, first + passed * step), over = after;
            guesses = guesses && high - low < 2 * step;
        }
        return low;
    }

    // A row's end is item `row + offsets[row + 1]`.
    template <class Offsets>
    static CW_DEVICE TileStart in_offsets(const Matrix& a, const Offsets& offsets, int64_t item) {
        const auto offset = [&](int64_t row) CW_INLINE_LAMBDA { return clamped<int64_t>(offsets[row], 0, a.entries); };
        const int64_t row = search(a.row_count, a.row_count + a.entries, item,
                                   [&](int64_t probe) CW_INLINE_LAMBDA { return probe + offset(probe + 1); });
        return {row, clamped<int64_t>(item - row, 0, row < a.row_count ? a.entries : offset(row))};
    }

    // An entry is item `entry + rows[entry]`.
    template <class Rows>
    static CW_DEVICE TileStart in_rows(const Matrix& a, const Rows& rows, int64_t end, int64_t item) {
        const int64_t entry = search(end, end + a.row_count, item, [&](int64_t probe) CW_INLINE_LAMBDA {
            return probe + clamped<int64_t>(rows[probe], 0, a.row_count);
        });
        return {clamped<int64_t>(item - entry, 0, a.row_count), entry};
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Matrix& a = params.a;
        const Tiling& tiling = params.tiling;
        admit_next_launch();
        const int64_t count = a.batches * (tiling.tiles + 1);
        const int64_t index = block * (threads / members) + thread_index() / members;
        const Place place = place_of(smaller(index, count - 1), 1, tiling.tiles + 1);
        const int64_t item = place.second * tiling.items;
        with_indices(a.rows, place.batch, [&](auto all) CW_INLINE_LAMBDA {
            const auto rows = all.from(0);
            const TileStart start =
                a.compressed ? in_offsets(a, rows, item) : in_rows(a, rows, end_of(a, place.batch), item);
            if (index < count && thread_index() % members == 0) store(tiling.starts + index, start);
        });
    }
};

// A thread for each column of each tile's first row adds what the tiles before it left open.
template <int WaveSize, class Scalar>
struct FinishEdges : KernelDefaults {
    using Arch = Wave<WaveSize>;
    using Params = TiledParams<Scalar>;
    static constexpr int threads = 128;
    // With few columns, few lanes of a wave have the same long row, and the others help them.
    static constexpr int most_columns_to_help = 8;

    static CW_DEVICE int64_t first_tile_of(const TileStart* starts, int64_t tile) {
        const int64_t row = starts[tile].row;
        if (tile == 0 || starts[tile - 1].row != row) return larger<int64_t>(tile - 1, 0);
        return first_failing<8>(1, tile, [&](int64_t probe) CW_INLINE_LAMBDA { return starts[probe].row < row; }) - 1;
    }

    // The faults that no tile sees from within: its own start and end are out of order, so that some rows or entries
    // are in no tile, or the outermost offsets leave the arrays.
    static CW_DEVICE bool has_bad_edges(const Matrix& a, const Tiling& tiling, int64_t batch, int64_t tile) {
        const TileStart* starts = tiling.starts_of(a, batch) + tile;
        const int64_t rows = starts[1].row - starts[0].row;
        const int64_t entries = starts[1].entry - starts[0].entry;
        if (rows < 0 || entries < 0 || rows + entries > tiling.items) return true;
        return a.compressed && tile == 0 &&
               are_bad_offsets(a.rows.at(0, batch), a.rows.at(a.row_count, batch), a.entries);
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Tiling& tiling = params.tiling;
        const Matrix& a = params.operands.a;
        const Dense& c = params.operands.c;
        const auto [column, tile, batch] = place_of(block * threads + thread_index(), c.columns, tiling.tiles);
        const TileStart* starts = batch < c.batches ? tiling.starts_of(a, batch) : nullptr;
        const bool ends_a_row = starts != nullptr && starts[tile].row < starts[tile + 1].row;

        OpenSums<Scalar> terms{};
        Scalar own{};
        if (ends_a_row) {
            own = tiling.edge<Scalar>(c, batch, tile, false)[column];
            const int64_t first = first_tile_of(starts, tile);
            terms = {tiling.edge<Scalar>(c, batch, first, true) + column, tile - first};
        }
        const Scalar sum = terms.template total<WaveSize>(2 * c.columns, c.columns <= most_columns_to_help);
        if (ends_a_row) {
            OutputRows<AnyTypes<Scalar>>(params.operands, batch, starts[tile].row, column).update(0, {sum + own});
        }
        if (a.bad_count != nullptr && is_first_reading(a, batch, column)) {
            add_to_counter(a.bad_count, int{has_bad_edges(a, tiling, batch, tile)});
        }
    }
};

namespace {

template <int WaveSize>
void find_starts(const Queue& queue, const Matrix& a, const Tiling& tiling) {
    if constexpr (built_for<Wave<WaveSize>>) {
        using Kernel = FindTileStarts<WaveSize>;
        launch<Kernel>(queue, {divide_up(a.batches * (tiling.tiles + 1), Kernel::threads / Kernel::members)},
                       {a, tiling});
    }
}

template <int WaveSize>
void finish_edges(const Queue& queue, const Product& product, const Matrix& a, const Tiling& tiling) {
    if constexpr (built_for<Wave<WaveSize>>) {
        with_scalar_type(product.compute_type, [&]<class Scalar>(Scalar) {
            using Kernel = FinishEdges<WaveSize, Scalar>;
            launch<Kernel>(queue, {divide_up(product.c.batches * tiling.tiles * product.c.columns, Kernel::threads)},
                           {Operands<Scalar>::of(product, a), tiling, 0});
        });
    }
}

} // namespace

TiledProduct::TiledProduct(const Product& product, const Matrix& prepared, int items)
    : product_(product), a_(prepared), items_(items), tiles_(divide_up(a_.row_count + a_.entries, items)),
      starts_(layout_.add(a_.batches * (tiles_ + 1) * sizeof(TileStart))),
      edges_(layout_.add(product.c.batches * tiles_ * 2 * product.c.columns * cw_dtype_size(product.compute_type))) {}

Tiling TiledProduct::start(const Queue& queue, void* workspace) const {
    const Tiling tiling{items_, tiles_, workspace_part<TileStart>(workspace, starts_),
                        workspace_part(workspace, edges_)};
    (queue.device.wave_size() == 64 ? find_starts<64> : find_starts<32>)(queue, a_, tiling);
    return tiling;
}

void TiledProduct::finish(const Queue& queue, const Tiling& tiling) const {
    (queue.device.wave_size() == 64 ? finish_edges<64> : finish_edges<32>)(queue, product_, a_, tiling);
}

} // namespace cw::sparse
