// The tiled kernels hold a bank of 16 states. With more, they run once for each bank, and whatever is summed over the
// states passes from one launch to the next through the workspace, in f32.
#pragma once

#include "ops/ssm/partition.hpp"

namespace cw::ssm {

struct BankSums {
    // [plane][row][token / 4][channel][token % 4]: lanes with neighbouring channels move neighbouring quads.
    float* data = nullptr;
    int64_t channels = 0;
    int64_t row_floats = 0;
    int64_t plane_floats = 0;
    bool reads = false;  // an earlier bank has left sums
    bool writes = false; // a later bank takes them, and writes the outputs
    int planes = 0;

    [[nodiscard]] CW_DEVICE float* origin(int64_t row, int64_t channel) const {
        return data + row * row_floats + 4 * channel;
    }

    // In the first plane.
    [[nodiscard]] CW_DEVICE float* at(float* origin, int channel, int64_t token) const {
        return origin + (token & -4) * channels + (4 * channel + static_cast<int>(token & 3));
    }

    // Up to four of a window's tokens. Those outside it may be another sequence's.
    template <int Count, class Window>
    static CW_DEVICE void leave(float* place, const Vector<float, Count>& sums, const Window& window, int token) {
        if (window.whole()) return store(place, sums);
        CW_UNROLL
        for (int index = 0; index < Count; ++index) {
            if (window.holds(token + index)) place[index] = sums[index];
        }
    }
};

} // namespace cw::ssm
