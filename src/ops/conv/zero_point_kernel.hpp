#pragma once

#include "ops/conv/operands.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::conv {

// Fills ConvEpilogue::shifts, a block for each filter.
struct SumTaps : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;
    static_assert(most_taps_on_both_axes * most_taps_on_both_axes / 4 <= threads);

    struct Params {
        Images filter;
        Geometry geometry;
        int channels;
        int filters;
        int zero_point;
        uint32_t* shifts;
    };
    struct SharedStorage {
        int32_t taps[threads];
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const int rows = params.geometry.height.taps.value;
        const int columns = params.geometry.width.taps.value;
        shared.taps[thread_index()] = 0;
        block_sync();

        const int team = threads / (rows * columns); // the threads that share a tap
        const int tap = thread_index() / team;
        if (tap < rows * columns) {
            const int8_t* weights = static_cast<const int8_t*>(params.filter.data) +
                                    params.filter.offset({block, tap / columns, tap % columns});
            int32_t sum = 0;
            for (int channel = thread_index() % team; channel < params.channels; channel += team) {
                sum += weights[channel * params.filter.channel_stride];
            }
            atomic_add(&shared.taps[tap], sum);
        }
        block_sync();

        for (int entry = thread_index(); entry < (rows + 1) * (columns + 1); entry += threads) {
            int32_t sum = 0;
            for (int row = 0; row < entry / (columns + 1); ++row) {
                for (int column = 0; column < entry % (columns + 1); ++column)
                    sum += shared.taps[row * columns + column];
            }
            params.shifts[int64_t{entry} * params.filters + block] = static_cast<uint32_t>(sum * params.zero_point);
        }
    }
};

} // namespace cw::conv
