// A running total, or maximum, across the threads of a block.
#pragma once

#include "tile/wave.hpp"

namespace cw {

// Lives in shared memory. A barrier must pass between one use and the next.
template <class T, int WaveSize, int Threads>
struct BlockScan {
    struct Result {
        T inclusive; // of this thread and those before it
        T total;
    };

    T wave_totals[Threads / WaveSize];

    // `combine` may take its terms in any order.
    template <class Combine>
    CW_DEVICE Result run(T value, const Combine& combine) {
        const int lane = lane_index<WaveSize>();
        const int own_wave = wave_index<WaveSize>();
        CW_UNROLL
        for (int distance = 1; distance < WaveSize; distance *= 2) {
            const T earlier = shuffle(value, (lane - distance) & (WaveSize - 1));
            if (lane >= distance) value = combine(earlier, value);
        }
        if (lane == WaveSize - 1) wave_totals[own_wave] = value;
        shared_sync();

        Result result{value, wave_totals[0]};
        CW_UNROLL
        for (int wave = 1; wave < Threads / WaveSize; ++wave) {
            if (wave == own_wave) result.inclusive = combine(result.total, value);
            result.total = combine(result.total, wave_totals[wave]);
        }
        return result;
    }
};

} // namespace cw
