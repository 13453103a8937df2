// A unit is what multiplies a row of fragments by a tile: here a wave, and in warpgroup_unit.hpp Hopper's four.
// A kernel that is written on a unit runs on both. A unit has:
//   Tile<Rows, Columns>      read `along`: its rows are the other lines, and run along the sum
//   Across<Terms, Others>    read `across`; on some chips it is stored transposed
//   Source, Feed             a tensor, and what brings its tiles to shared memory
//   start_*, await           products. Their sums may be touched only after `await`
//   sync                     the barrier of the waves that share its tiles
//   put, put_across          a fragment to a tile, for which `publish` and a barrier must follow
#pragma once

#include "tile/chained/products.hpp"
#include "tile/chained/values.hpp"

namespace cw::chained {

// The part of a source that fills a tile. The rest of the tile is zeros.
struct Window {
    int batch, head, row, column;
    int rows;
};

template <class FragmentType>
struct WaveUnit {
    using Fragment = FragmentType;
    using Arch = typename Fragment::Arch;
    using Element = typename Fragment::Element;
    using Sums = typename Fragment::Sums;
    using Own = typename Fragment::Own;
    static constexpr int waves = 1;
    // Whether `send` writes to the tile, which must then be free. Otherwise `land` does.
    static constexpr bool sends_to_tiles = all_have<Arch, feature::async_copy> && sizeof(Element) == 2;

    template <int Rows, int Columns>
    using Tile = PaddedTile<Fragment, Rows, Columns>;
    template <int Terms, int Others>
    using Across = std::conditional_t<Fragment::reads_transposed, Tile<Terms, Others>, Tile<Others, Terms>>;

    struct Source {
        View view;

        static bool takes(const View& /*view*/) { return true; }
        static Source make(const View& view, int /*batches*/, int /*heads*/, int /*tile_rows*/) { return {view}; }
    };

    // One `send` may be outstanding. After `land` come `settle` and a barrier.
    template <int Rows, int Columns, int Threads, bool LandsAcross = false>
    class Feed {
      public:
        using Shared = NoTile;
        CW_DEVICE explicit Feed(Shared& /*shared*/) {}

        template <class Destination>
        CW_DEVICE void send(Destination& tile, const Source& source, const Window& window) {
            if constexpr (!converts) transfer_.send(tile, matrix_of(source, window));
        }

        CW_DEVICE void land(Tile<Rows, Columns>& tile, const Source& source, const Window& window) {
            if constexpr (converts) {
                convert<false>(tile, matrix_of(source, window));
            } else {
                transfer_.land(tile, matrix_of(source, window));
            }
        }

        CW_DEVICE void land_across(Across<Rows, Columns>& tile, const Source& source, const Window& window) {
            if constexpr (converts) {
                convert<true>(tile, matrix_of(source, window));
            } else {
                transfer_.land_across(tile, matrix_of(source, window));
            }
        }

      private:
        // Tiles of f32 take any floating type.
        static constexpr bool converts = sizeof(Element) == 4;

        static CW_DEVICE Matrix matrix_of(const Source& source, const Window& window) {
            return source.view.of(window.batch, window.head, window.row, window.rows).from(0, window.column);
        }

        template <bool Transposed, class Destination>
        static CW_DEVICE void convert(Destination& tile, const Matrix& matrix) {
            constexpr int count = divide_up(Rows * Columns, Threads);
            constexpr int together = smaller(count, 4);
            static_assert(Threads % Columns == 0 && count % together == 0);
            const int thread = opaque(thread_index());
            const int column = thread % Columns;
            CW_NO_UNROLL
            for (int row = thread / Columns * together; row < Rows; row += Threads / Columns * together) {
                const int inside = column < matrix.columns ? within_tile(matrix.rows - row, together) : 0;
                Vector<float, together> values{};
                if (inside > 0) {
                    values = matrix.floats_at(row, column)
                                 .gather<together>(matrix.row_bytes / float_bytes(matrix.dtype), inside);
                }
                CW_UNROLL
                for (int next = 0; next < together; ++next)
                    *(Transposed ? tile.at(column, row + next) : tile.at(row + next, column)) =
                        next < inside ? values[next] : 0;
            }
        }

        std::conditional_t<converts, NoTile, Transfer<Fragment, Rows, Columns, Threads, true, LandsAcross>> transfer_;
    };

    static CW_DEVICE void settle() { await_transfers<Arch>(); }
    static CW_DEVICE void publish() {}
    static CW_DEVICE void sync() { shared_sync(); }

    // sums[other] = own[:] . tile[first_other + other][:], plus sums if it `Adds`. `own(step)` gives the operands.
    // The tile's terms start at fragment `First`.
    template <int Steps, bool Adds, int First = 0, int Count, class OwnAt, class OtherTile>
    static CW_DEVICE void start_along(Sums (&sums)[Count], const OwnAt& own, OtherTile& tile, int first_other = 0) {
        multiply<Steps, Adds>(sums, own, [&](int step, int other) CW_INLINE_LAMBDA {
            return Fragment::read_other(tile, first_other + other, First * fragment_size + step);
        });
    }

    // sums[other] = own[:] . tile[:][first_other + other], likewise.
    template <int Steps, bool Adds, int Count, class OwnAt, class OtherTile>
    static CW_DEVICE void start_across(Sums (&sums)[Count], const OwnAt& own, OtherTile& tile, int first_other = 0) {
        multiply<Steps, Adds>(sums, own, [&](int step, int other) CW_INLINE_LAMBDA {
            return Fragment::read_across(tile, step, first_other + other);
        });
    }

    // As start_along, with the wave's own operands from rows of a tile, or with `OwnIsAcross` from an Across's terms.
    template <int Steps, bool OwnIsAcross, int Count, class OwnTile, class OtherTile>
    static CW_DEVICE void start_scores(Sums (&sums)[Count], OwnTile& own, int first_own, OtherTile& tile,
                                       int first_other) {
        const auto operand = [&](int step) CW_INLINE_LAMBDA {
            if constexpr (OwnIsAcross && !Fragment::reads_transposed) {
                return operand_of<Fragment>(Fragment::template read_packed<true>(own, first_own, step * fragment_size));
            } else {
                return Fragment::read_own(own, first_own, step * fragment_size);
            }
        };
        start_along<Steps, false>(sums, operand, tile, first_other);
    }

    // Waits for all but the latest `Pending` products, among them the one into `sums`.
    template <int Pending, int Count>
    static CW_DEVICE void await(Sums (& /*sums*/)[Count]) {}

    // To tile[own][other], or if `Transposed` to tile[other][own].
    template <bool Transposed, class Destination>
    static CW_DEVICE void put(Destination& tile, int first_own, int first_other, const Packed<Fragment>& packed) {
        constexpr int run = Transposed ? 1 : Fragment::run;
        const int lane = lane_of<Fragment>();
        const auto runs = bit_cast<Vector<Vector<Element, run>, Fragment::per_lane / run>>(packed);
        CW_UNROLL
        for (int element = 0; element < Fragment::per_lane; element += run) {
            const int own = first_own + Fragment::own(lane, element);
            const int other = first_other + Fragment::other(lane, element);
            store(Transposed ? tile.at(other, own) : tile.at(own, other), runs[element / run]);
        }
    }

    // The own lines become terms.
    template <class Destination>
    static CW_DEVICE void put_across(Destination& tile, int first_own, int first_other,
                                     const Packed<Fragment>& packed) {
        put<!Fragment::reads_transposed>(tile, first_own, first_other, packed);
    }

  private:
    template <int Steps, bool Adds, int Count, class OwnAt, class Read>
    static CW_DEVICE void multiply(Sums (&sums)[Count], const OwnAt& own, const Read& read) {
        if constexpr (!Adds) {
            CW_UNROLL
            for (int index = 0; index < Count; ++index) sums[index] = Sums{};
        }
        if constexpr (takes_pairs<Fragment, Steps>) {
            add_pairs<Fragment, 1, Steps, Count>(
                [&](int /*row*/, int column) CW_INLINE_LAMBDA -> Sums& { return sums[column]; },
                [&](int /*row*/, int step) CW_INLINE_LAMBDA { return own(step); },
                [&](int step, int column)
                    CW_INLINE_LAMBDA { return read(step * fragment_size, column * fragment_size); });
        } else {
            Own operand = {};
            for_each_operand<Fragment, Steps * Count>(
                [&](int index)
                    CW_INLINE_LAMBDA { return read(index / Count * fragment_size, index % Count * fragment_size); },
                [&](int index, const auto& other) CW_INLINE_LAMBDA {
                    if (index % Count == 0) operand = own(index / Count);
                    multiply_now<Fragment>(sums[index % Count], operand, other);
                });
        }
    }
};

} // namespace cw::chained
