// Two products in a chain, on every chip: the first gives scores, and those are the weights of the second.
#pragma once

#include "platform/host/launch.hpp"
#include "tile/chained/packed_fragments.hpp"
#include "tile/chained/staging.hpp"

namespace cw::chained {

// What an instance chooses. Its fragment and type are chosen apart from this.
struct BlockDefaults {
    static constexpr int fragments = 1; // of own lines, in a wave
    static constexpr int waves = 4;
    static constexpr int resident = 1;
    static constexpr bool own_in_registers = true;
    static constexpr bool any_strides = true;
    static constexpr bool tuned = true;  // promises not to spill
    static constexpr Features needs = 0; // of a chip, beyond its fragment's
};

template <class FragmentType, class Configuration>
struct Shape : Configuration {
    using Fragment = FragmentType;
    using Arch = std::conditional_t<Configuration::needs == 0, typename Fragment::Arch,
                                    Architecture<Fragment::Arch::targets & having<Configuration::needs>>>;
    static constexpr int threads = Configuration::waves * Arch::wave_size;
    static constexpr int resident_blocks = Configuration::resident;
    static constexpr int wave_lines = Configuration::fragments * fragment_size;
    static constexpr int own_lines = Configuration::waves * wave_lines;
    static constexpr int other_fragments = Configuration::other_lines / fragment_size;
    static constexpr unsigned promises = (Configuration::tuned ? promise::no_spills : 0) |
                                         (Fragment::Atom::on_matrix_cores ? promise::matrix_instructions : 0);

    using Scores = typename Fragment::Sums[Configuration::fragments][other_fragments];

    static CW_DEVICE int wave() { return wave_uniform(wave_index<Arch::wave_size>()); }
};

// A wave's own lines of an operand, which it keeps for the life of the block.
template <class Shape>
class OwnLines {
    using Fragment = typename Shape::Fragment;
    static constexpr bool in_registers = Shape::own_in_registers;
    static constexpr int depth = Shape::size / fragment_size;
    using WaveTile = PaddedTile<Fragment, in_registers ? fragment_size : Shape::wave_lines, Shape::size>;
    using WaveTiles = WaveTile[Shape::waves];

  public:
    // Lines on their way to registers pass through `Passage`, which is free again after the next barrier.
    using Home = std::conditional_t<in_registers, NoTile, WaveTiles>;
    using Passage = std::conditional_t<in_registers, WaveTiles, NoTile>;

    // `matrix` may also be anything that has `from(row)` and `gather(tile, wave size)`.
    template <class Source>
    CW_DEVICE OwnLines([[maybe_unused]] Home& home, [[maybe_unused]] Passage& passage, int wave, const Source& matrix) {
        if constexpr (in_registers) {
            CW_UNROLL
            for (int row = 0; row < Shape::fragments; ++row) {
                bring(passage[wave], matrix.from(row * fragment_size));
                CW_UNROLL
                for (int step = 0; step < depth; ++step)
                    values_[row][step] = Fragment::read_own(passage[wave], 0, step * fragment_size);
                wave_sync();
            }
        } else {
            tile_ = &home[wave];
            bring(*tile_, matrix);
        }
    }

    CW_DEVICE typename Fragment::Own operator()(int row, int step) const {
        if constexpr (in_registers) {
            return values_[row][step];
        } else {
            return Fragment::read_own(*tile_, row * fragment_size, step * fragment_size);
        }
    }

  private:
    template <class Source>
    static CW_DEVICE void bring(WaveTile& tile, const Source& source) {
        source.gather(tile, Shape::Arch::wave_size);
        wave_sync();
    }

    static CW_DEVICE void bring(WaveTile& tile, const Matrix& matrix) {
        Transfer<Fragment, WaveTile::rows, Shape::size, Shape::Arch::wave_size, Shape::any_strides> transfer;
        transfer.send(tile, matrix);
        transfer.land(tile, matrix);
        await_transfers<typename Shape::Arch>();
        wave_sync();
    }

    typename Fragment::Own values_[Shape::fragments][in_registers ? depth : 1];
    WaveTile* tile_ = nullptr;
};

template <class Fragment>
constexpr bool has_wide_operands = sizeof(typename Fragment::Own) > chunk_bytes;

template <class Fragment>
constexpr int reads_ahead = all_have<typename Fragment::Arch, feature::shallow_mfma>   ? 6
                            : all_have<typename Fragment::Arch, feature::deep_mfma>    ? 3
                            : all_have<typename Fragment::Arch, feature::compact_wmma> ? 1
                                                                                       : 0;

// Calls `use(index, read(index))` for each of a product's operands in shared memory. Left alone, AMD's compiler reads
// MFMA's one by one and waits for each; and WMMA's all at first, and spills them.
template <class Fragment, int Count, class Read, class Use>
CW_DEVICE void for_each_operand(const Read& read, const Use& use) {
    if constexpr (reads_ahead<Fragment> == 0) {
        CW_UNROLL
        for (int index = 0; index < Count; ++index) {
            use(index, read(index));
            if (has_wide_operands<Fragment> && index % 2 == 1) schedule_fence();
        }
    } else {
        constexpr int ahead = smaller(reads_ahead<Fragment>, Count);
        decltype(read(0)) operands[Count];
        CW_UNROLL
        for (int index = 0; index < ahead; ++index) operands[index] = read(index);
        CW_UNROLL
        for (int index = 0; index < Count; ++index) {
            if (index + ahead < Count) operands[index + ahead] = read(index + ahead);
            memory_schedule_fence();
            use(index, operands[index]);
        }
    }
}

// sum(row, column) += own(row, step) . read(step, column), two steps at a time.
template <class Fragment, int Rows, int Steps, int Columns, class SumAt, class OwnAt, class Read>
CW_DEVICE void add_pairs(const SumAt& sum, const OwnAt& own, const Read& read) {
    using Pair = typename Fragment::Pair;
    Pair operands[Rows] = {};
    for_each_operand<Fragment, Steps / 2 * Columns>(
        [&](int index) CW_INLINE_LAMBDA {
            return Pair{read(index / Columns * 2, index % Columns), read(index / Columns * 2 + 1, index % Columns)};
        },
        [&](int index, const Pair& other) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int row = 0; row < Rows; ++row) {
                if (index % Columns == 0)
                    operands[row] = {own(row, index / Columns * 2), own(row, index / Columns * 2 + 1)};
                Fragment::multiply_pair(sum(row, index % Columns), operands[row], other);
            }
        });
}

// sum(row, column) += own(row, step) . read(step, column), over all the steps.
template <class Fragment, int Rows, int Steps, int Columns, class SumAt, class OwnAt, class Read>
CW_DEVICE void add_products(const SumAt& sum, const OwnAt& own, const Read& read) {
    if constexpr (takes_pairs<Fragment, Steps>) {
        add_pairs<Fragment, Rows, Steps, Columns>(sum, own, read);
    } else {
        typename Fragment::Own operands[Rows] = {};
        for_each_operand<Fragment, Steps * Columns>(
            [&](int index) CW_INLINE_LAMBDA { return read(index / Columns, index % Columns); },
            [&](int index, const auto& other) CW_INLINE_LAMBDA {
                CW_UNROLL
                for (int row = 0; row < Rows; ++row) {
                    if (index % Columns == 0) operands[row] = own(row, index / Columns);
                    Fragment::multiply(sum(row, index % Columns), operands[row], other);
                }
            });
    }
}

// scores[own][other] += own[own][:] . tile[other][:]
template <class Fragment, int Rows, int Columns, class Own, class OtherTile>
CW_DEVICE void add_scores(typename Fragment::Sums (&scores)[Rows][Columns], const Own& own, OtherTile& tile) {
    add_products<Fragment, Rows, OtherTile::columns / fragment_size, Columns>(
        [&](int row, int column) CW_INLINE_LAMBDA -> auto& { return scores[row][column]; }, own,
        [&](int step, int column)
            CW_INLINE_LAMBDA { return Fragment::read_other(tile, column * fragment_size, step * fragment_size); });
    if constexpr (has_wide_operands<Fragment> || all_have<typename Fragment::Arch, feature::wmma>) {
        // Or the products are put off until their first use, and all their operands wait in registers.
        CW_UNROLL
        for (int index = 0; index < Rows * Columns; ++index) {
            auto& sums = scores[index / Columns][index % Columns];
            sums[0] = opaque<float>(sums[0]);
        }
    }
}

// sums[own][:] += weights[own][other] tile[other][first_column:], where the tile has been transposed unless the
// fragment reads it so.
template <class Fragment, int Rows, int Columns, int Steps, class OtherTile>
CW_DEVICE void add_weighted(typename Fragment::Sums (&sums)[Rows][Columns],
                            const typename Fragment::Sums (&weights)[Rows][Steps], OtherTile& tile,
                            int first_column = 0) {
    add_products<Fragment, Rows, Steps, Columns>(
        [&](int row, int column) CW_INLINE_LAMBDA -> auto& { return sums[row][column]; },
        [&](int row, int step) CW_INLINE_LAMBDA { return Fragment::to_operand(weights[row][step]); },
        [&](int step, int column) CW_INLINE_LAMBDA {
            return Fragment::read_across(tile, step * fragment_size, first_column + column * fragment_size);
        });
}

} // namespace cw::chained
