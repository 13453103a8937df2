// The way out of registers. A wave passes its sums through a staging tile of its own in shared memory, which turns any
// atom's layout into runs, and lets the epilogue be one short loop instead of a copy for each register.
//
// An Output has `runs_along_rows`, `contains` and `finish`, as Epilogue does.
#pragma once

#include "tile/atoms/register_tile.hpp"
#include "tile/product/epilogue.hpp"
#include "tile/select.hpp"

namespace cw {

// Staging tiles, runs and slots hold floats. An integer sum passes through them as its bits, which its Output reads
// back.
CW_DEVICE float as_run_value(float sum) { return sum; }
CW_DEVICE float as_run_value(int32_t sum) { return bit_cast<float>(opaque(sum)); } // or clang 19 miscompiles the store

template <int WaveSize, int Rows, int Columns>
struct alignas(chunk_bytes) StagingTile {
    static_assert(Rows % Run::length == 0 && Columns % Run::length == 0);

    float values[Rows * Columns];

    // Runs change places by the row, so that lanes which write down a column use different banks.
    CW_DEVICE float* at(int row, int column) {
        constexpr int runs = Columns / Run::length;
        constexpr int mask = smaller(runs & -runs, 4) - 1;
        return values + row * Columns + (column ^ (row & mask) * Run::length);
    }

    // Finishes what the wave has put here, and leaves the tile free.
    template <class Output>
    CW_DEVICE void drain(const Output& output, Origin origin, int lane) {
        const bool along_rows = output.runs_along_rows(origin, Columns);
        wave_sync();
        CW_NO_UNROLL
        for (int index = lane; index < Rows * Columns / Run::length; index += WaveSize) {
            const Run run = Run::at(index, Columns, along_rows);
            Run::Values sums;
            if (along_rows) {
                sums = load<Run::Values>(at(run.row, run.column));
            } else {
                CW_UNROLL
                for (int row = 0; row < Run::length; ++row) sums[row] = *at(run.row + row, run.column);
            }
            output.finish(origin, run, sums);
        }
        wave_sync();
    }
};

// One staging tile a wave, each a row of atoms.
template <class Shape>
struct BlockStaging {
    using Atom = typename Shape::Atom;
    using WaveSums = typename Shape::WaveSums;
    static constexpr int wave_size = Shape::Arch::wave_size;

    StagingTile<wave_size, Atom::m, Shape::wave_n> tiles[Shape::waves];

    template <class Output>
    CW_DEVICE void finish(const WaveSums& sums, const Output& output, Origin tile) {
        // Or the tile's addresses would be worked out early, and take registers from the main loop.
        const unsigned thread = opaque(thread_index());
        const int lane = static_cast<int>(thread % wave_size);
        auto& own = tiles[thread / wave_size];
        const OutputIndex wave = Shape::origin_of_wave(thread / wave_size);
        CW_NO_UNROLL
        for (int row = 0; row < WaveSums::atom_rows; ++row) {
            const Origin origin = tile.moved(wave.row + row * Atom::m, wave.column);
            if (!output.contains(origin)) break;
            with_constant<WaveSums::atom_rows>(
                row, [&]<class Row>(Row) CW_INLINE_LAMBDA { put(own, sums.values[Row::value], opaque(lane)); });
            own.drain(output, origin, opaque(lane));
        }
    }

    template <class WaveTile>
    static CW_DEVICE void put(WaveTile& tile, const typename Atom::D (&atoms)[WaveSums::atom_columns], int lane) {
        CW_UNROLL
        for (int atom = 0; atom < WaveSums::atom_columns; ++atom) {
            CW_UNROLL
            for (int element = 0; element < WaveSums::per_atom; ++element) {
                const OutputIndex index = Atom::d_index(lane & (wave_size - 1), element);
                *tile.at(index.row, atom * Atom::n + index.column) = as_run_value(atoms[atom][element]);
            }
        }
    }
};

} // namespace cw
