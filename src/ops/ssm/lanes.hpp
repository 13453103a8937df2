// How the lanes of a wave share out states and channels, and sum across them.
#pragma once

#include "tile/wave.hpp"

namespace cw::ssm {

// Between values. Where ?: chooses between two variables, nvcc may choose between their addresses, in memory.
CW_DEVICE float choose(bool condition, float first, float second) { return condition ? +first : +second; }

// Sums over two lanes that differ in the bit `Mask`. The lower lane gets the first half of the sums and the upper the
// second, for half of the shuffles that giving both everything would take.
template <int Mask, int Count>
CW_DEVICE Vector<float, Count / 2> split_sum(const Vector<float, Count>& terms) {
    const bool upper = (thread_index() & Mask) != 0;
    Vector<float, Count / 2> sums;
    CW_UNROLL
    for (int index = 0; index < Count / 2; ++index) {
        const float low = terms[index];
        const float high = terms[index + Count / 2];
        sums[index] = choose(upper, high, low) + shuffle_xor<Mask>(choose(upper, low, high));
    }
    return sums;
}

// `Parts` lanes share a channel's states. They differ in the lowest and the highest bit of the lane, so that among any
// four neighbours pairs read the same states and pairs the same channel: shared memory then serves wide reads of
// either at twice the rate.
template <int WaveSize, int Parts>
struct StateLanes {
    static_assert(Parts == 2 || Parts == 4);
    static constexpr int columns = WaveSize / Parts;

    static CW_DEVICE int part() {
        const int lane = lane_index<WaveSize>();
        return Parts == 2 ? lane & 1 : (lane & 1) * 2 + (lane >= WaveSize / 2 ? 1 : 0);
    }

    static CW_DEVICE int column() { return (thread_index() >> 1) & (columns - 1); }

    // Part p gets the p-th run of the sums.
    template <int Count>
    static CW_DEVICE Vector<float, Count / Parts> split_sums(const Vector<float, Count>& terms) {
        if constexpr (Parts == 2) {
            return split_sum<1>(terms);
        } else {
            return split_sum<WaveSize / 2>(split_sum<1>(terms));
        }
    }

    static CW_DEVICE float sum(float term) {
        term += shuffle_xor<1>(term);
        if constexpr (Parts == 4) term += shuffle_xor<WaveSize / 2>(term);
        return term;
    }
};

} // namespace cw::ssm
