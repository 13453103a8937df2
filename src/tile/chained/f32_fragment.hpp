// A fragment of f32 on the FMA units of any chip. The other operand stays in shared memory until it is multiplied.
#pragma once

#include "tile/chained/fragments.hpp"

namespace cw::chained {

template <int WaveSize>
struct F32Fragment : OneLineALane<F32Fragment<WaveSize>, float, WaveSize> {
    using Atom = FmaAtom<WaveSize>;
    using Arch = Wave<WaveSize>;
    using Sums = typename F32Fragment::OneLineALane::Sums;
    using F32Fragment::OneLineALane::per_lane;
    using Own = Vector<float, fragment_size>;
    struct Other {
        const float* first;
        int pitch;
    };
    static constexpr int run = 4;
    static constexpr int padding = 4;

    static CW_DEVICE constexpr int other(int lane, int element) { return lane / fragment_size * per_lane + element; }

    template <class Tile>
    static CW_DEVICE Own read_own(Tile& tile, int row, int column) {
        return load<Own>(tile.at(row + lane_index<WaveSize>() % fragment_size, column));
    }
    template <class Tile>
    static CW_DEVICE Other read_other(Tile& tile, int row, int column) {
        return {tile.at(row + other(lane_index<WaveSize>(), 0), column), Tile::pitch};
    }

    static CW_DEVICE void multiply(Sums& sums, const Own& own, Other other) {
        CW_UNROLL
        for (int element = 0; element < per_lane; ++element) {
            const auto terms = load<Own>(other.first + element * other.pitch);
            float sum = sums[element];
            CW_UNROLL
            for (int term = 0; term < fragment_size; ++term) sum += terms[term] * own[term];
            sums[element] = opaque(sum); // see FmaAtom
        }
    }

    static CW_DEVICE Own to_operand(Sums sums) {
        Own operand;
        CW_UNROLL
        for (int term = 0; term < fragment_size; ++term) {
            const int source = lane_index<WaveSize>() % fragment_size + term / per_lane * fragment_size;
            operand[term] = shuffle<float>(sums[term % per_lane], source);
        }
        return operand;
    }
};

} // namespace cw::chained
