// The two products of the portable kernels, and the shape that they are cut to.
#pragma once

#include "ops/attention/reread.hpp"
#include "ops/attention/tiles.hpp"
#include "platform/host/launch.hpp"

namespace cw::attention {

// What an instance chooses. Its square and type are chosen apart from this.
struct Defaults {
    static constexpr int squares = 1; // of own lines, in a wave
    static constexpr int waves = 4;
    static constexpr int resident = 1;
    static constexpr bool own_in_registers = true;
    static constexpr bool extras = true;
    static constexpr bool tuned = true; // promises not to spill
};

template <class SquareType, class Configuration>
struct Shape : Configuration {
    using Square = SquareType;
    using Arch = typename Square::Arch;
    static constexpr int threads = Configuration::waves * Arch::wave_size;
    static constexpr int resident_blocks = Configuration::resident;
    static constexpr int wave_lines = Configuration::squares * square;
    static constexpr int own_lines = Configuration::waves * wave_lines;
    static constexpr int other_squares = Configuration::other_lines / square;
    static constexpr unsigned promises = (Configuration::tuned ? promise::no_spills : 0) |
                                         (Square::Atom::on_matrix_cores ? promise::matrix_instructions : 0);

    using Scores = typename Square::Sums[Configuration::squares][other_squares];

    static CW_DEVICE int wave() { return wave_uniform(wave_index<Arch::wave_size>()); }
};

// A wave's own lines of an operand, which it keeps for the life of the block.
template <class Shape>
class OwnLines {
    using Square = typename Shape::Square;
    static constexpr bool in_registers = Shape::own_in_registers;
    static constexpr int depth = Shape::size / square;
    using WaveTransfer =
        Transfer<Square, in_registers ? square : Shape::wave_lines, Shape::size, Shape::Arch::wave_size, Shape::extras>;
    using WaveTiles = typename WaveTransfer::Plain[Shape::waves];

  public:
    // Lines on their way to registers pass through `Passage`, which is free again after the next barrier.
    using Home = std::conditional_t<in_registers, NoTile, WaveTiles>;
    using Passage = std::conditional_t<in_registers, WaveTiles, NoTile>;

    CW_DEVICE OwnLines([[maybe_unused]] Home& home, [[maybe_unused]] Passage& passage, int wave, const Matrix& matrix) {
        if constexpr (in_registers) {
            CW_UNROLL
            for (int row = 0; row < Shape::squares; ++row) {
                bring(passage[wave], matrix.from(row * square));
                CW_UNROLL
                for (int step = 0; step < depth; ++step)
                    values_[row][step] = Square::read_own(passage[wave], 0, step * square);
                wave_sync();
            }
        } else {
            tile_ = &home[wave];
            bring(*tile_, matrix);
        }
    }

    CW_DEVICE typename Square::Own operator()(int row, int step) const {
        if constexpr (in_registers) {
            return values_[row][step];
        } else {
            return Square::read_own(*tile_, row * square, step * square);
        }
    }

  private:
    static CW_DEVICE void bring(typename WaveTransfer::Plain& tile, const Matrix& matrix) {
        WaveTransfer transfer;
        transfer.send(tile, matrix);
        transfer.land(tile, matrix);
        await_transfers<typename Shape::Arch>();
        wave_sync();
    }

    typename Square::Own values_[Shape::squares][in_registers ? depth : 1];
    typename WaveTransfer::Plain* tile_ = nullptr;
};

template <class Square>
constexpr bool has_wide_operands = sizeof(typename Square::Own) > chunk_bytes;

template <class Square>
constexpr int reads_ahead = std::is_same_v<typename Square::Arch, Cdna> ? 6 : 0;

// Calls `use(index, read(index))` for each of a product's operands in shared memory. Left alone, AMD's compiler reads
// MFMA's one by one and waits for each; and WMMA's all at first, and spills them.
template <class Square, int Count, class Read, class Use>
CW_DEVICE void for_each_operand(const Read& read, const Use& use) {
    if constexpr (reads_ahead<Square> == 0) {
        CW_UNROLL
        for (int index = 0; index < Count; ++index) {
            use(index, read(index));
            if (has_wide_operands<Square> && index % 2 == 1) schedule_fence();
        }
    } else {
        typename Square::Other operands[Count];
        CW_UNROLL
        for (int index = -reads_ahead<Square>; index < Count; ++index) {
            if (index + reads_ahead<Square> < Count)
                operands[index + reads_ahead<Square>] = read(index + reads_ahead<Square>);
            if (index < 0) continue;
            memory_schedule_fence();
            use(index, operands[index]);
        }
    }
}

// scores[own][other] += own[own][:] . tile[other][:]
template <class Square, int Rows, int Columns, class Own, class OtherTile>
CW_DEVICE void add_scores(typename Square::Sums (&scores)[Rows][Columns], const Own& own, OtherTile& tile) {
    typename Square::Own operands[Rows] = {};
    for_each_operand<Square, OtherTile::columns / square * Columns>(
        [&](int index)
            CW_INLINE_LAMBDA { return Square::read_other(tile, index % Columns * square, index / Columns * square); },
        [&](int index, const auto& other) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int row = 0; row < Rows; ++row) {
                if (index % Columns == 0) operands[row] = own(row, index / Columns);
                Square::multiply(scores[row][index % Columns], operands[row], other);
            }
        });
    if constexpr (has_wide_operands<Square>) {
        // Or the products are put off until their first use, and all their operands wait in registers.
        CW_UNROLL
        for (int index = 0; index < Rows * Columns; ++index) {
            auto& sums = scores[index / Columns][index % Columns];
            sums[0] = opaque<float>(sums[0]);
        }
    }
}

// sums[own][:] += weights[own][other] tile[other][first_column:], where on AMD the tile has been transposed.
template <class Square, int Rows, int Columns, int Steps, class OtherTile>
CW_DEVICE void add_weighted(typename Square::Sums (&sums)[Rows][Columns],
                            const typename Square::Sums (&weights)[Rows][Steps], OtherTile& tile,
                            int first_column = 0) {
    typename Square::Own operands[Rows] = {};
    for_each_operand<Square, Steps * Columns>(
        [&](int index) CW_INLINE_LAMBDA {
            return Square::read_across(tile, index / Columns * square, first_column + index % Columns * square);
        },
        [&](int index, const auto& other) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int row = 0; row < Rows; ++row) {
                if (index % Columns == 0) operands[row] = Square::to_operand(weights[row][index / Columns]);
                Square::multiply(sums[row][index % Columns], operands[row], other);
            }
        });
}

} // namespace cw::attention
