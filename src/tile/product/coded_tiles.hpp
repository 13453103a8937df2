// The tiles of the products of codes, which the dense and the grouped one share.
#pragma once

#include "tile/product/tiles.hpp"

namespace cw {

// A large widening tile has eight waves, and a small one 256 threads. Those for few rows are bound by memory, or by the
// widening.
template <class Unit, int M, int WaveSize, int Resident, int StepsInFlight, int EfficiencyPercent>
struct WideningTile : Tile<Unit, M, 128, M >= 128 ? 2 : 1, M >= 128 ? 4 : 256 / WaveSize> {
    static constexpr int resident = Resident, steps_in_flight = StepsInFlight;
    static constexpr double efficiency = EfficiencyPercent / 100.0;
};

template <class Unit, int M, int WaveRows, int WaveColumns, int Resident, int StepsInFlight, int EfficiencyPercent>
struct BlockScaledTile : Tile<Unit, M, 128, WaveRows, WaveColumns> {
    static constexpr int resident = Resident, steps_in_flight = StepsInFlight;
    static constexpr double efficiency = EfficiencyPercent / 100.0;
};

// Calls `add.template promoted<Tile, fp8 types...>(name)` and `add.template microscaled<Tile, ScaledCodes...>(name)`
// for the tiles of every chip but Hopper.
template <class Add>
void for_each_block_scaled_tile(const Add& add) {
    add.template promoted<BlockScaledTile<Mfma<>, 128, 4, 2, 1, 1, 55>, E4M3Fnuz>("mfma_blocks_128x128");
    add.template promoted<BlockScaledTile<Mfma<32>, 128, 4, 2, 1, 1, 50>, E4M3>("mfma_blocks_128x128");
    add.template promoted<BlockScaledTile<Wmma, 128, 4, 4, 1, 1, 50>, E4M3>("wmma_blocks_128x128");
    add.template promoted<BlockScaledTile<Mma, 64, 2, 4, 1, 1, 55>, E4M3>("mma_blocks_64x128");
    add.template promoted<BlockScaledTile<Mfma<>, 32, 1, 4, 2, 2, 30>, E4M3Fnuz, E4M3>("mfma_blocks_32x128");
    // MXFP8 is widened instead: the sources disagree on which lanes give this instruction its scales.
    add.template microscaled<BlockScaledTile<ScaledMfma, 128, 2, 2, 2, 1, 60>, MxFp4>("mfma_mx_128x128");
    add.template microscaled<BlockScaledTile<ScaledMmaUnit, 128, 2, 4, 1, 1, 65>, MxFp8, MxFp4, NvFp4>(
        "mma_mx_128x128");
}

// The same for `add.template widened<Tiles...>(name)`.
template <class Add>
void for_each_widening_tile(const Add& add) {
    add.template widened<WideningTile<Mfma<>, 128, 64, 1, 1, 42>, WideningTile<Wmma, 128, 32, 1, 1, 45>,
                         WideningTile<Mma, 128, 32, 1, 1, 50>>("widened_128x128");
    add.template widened<WideningTile<Mfma<>, 32, 64, 2, 2, 15>, WideningTile<Wmma, 32, 32, 2, 2, 18>,
                         WideningTile<Mma, 32, 32, 2, 2, 22>>("widened_32x128");
}

// Hopper's, which widens a stage of 128 bytes of each of its 128 lines.
template <int M, int Bits, int Resident, int EfficiencyPercent>
struct WideningWgmmaTile : WgmmaTile<M, 128, EfficiencyPercent> {
    static constexpr int resident = Resident, steps_a_stage = 16 / Bits;
};

// The same for `add.template widened<Tile of 4 bits, Tile of 8>(name)`.
template <class Add>
void for_each_widening_wgmma_tile(const Add& add) {
    add.template widened<WideningWgmmaTile<128, 4, 1, 72>, WideningWgmmaTile<128, 8, 1, 72>>("wgmma_widened_128x128");
    add.template widened<WideningWgmmaTile<64, 4, 1, 50>, WideningWgmmaTile<64, 8, 1, 50>>("wgmma_widened_64x128");
    add.template widened<WideningWgmmaTile<16, 4, 2, 20>, WideningWgmmaTile<16, 8, 2, 20>>("wgmma_widened_16x128");
}

} // namespace cw
