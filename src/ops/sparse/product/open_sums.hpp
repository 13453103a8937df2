// Adds the partial sums that a row has left in the pieces that it crosses, in a fixed order.
#pragma once

#include "platform/device/lane_votes.hpp"
#include "tile/wave.hpp"

namespace cw::sparse {

template <class Scalar>
struct OpenSums {
    const Scalar* first;
    int64_t count;

    // Those numbered `begin`, `begin + step` and so on.
    [[nodiscard]] CW_DEVICE Scalar add(int64_t stride, int begin, int step) const {
        constexpr int together = 8;
        Scalar sum{};
        CW_NO_UNROLL
        for (int64_t index = begin; index < count; index += together * step) {
            Scalar loaded[together];
            CW_UNROLL
            for (int part = 0; part < together; ++part) {
                const int64_t term = index + part * step;
                loaded[part] = term < count ? load<Scalar>(first + term * stride) : Scalar{};
            }
            CW_UNROLL
            for (const Scalar& term : loaded) sum += term;
        }
        return sum;
    }

    // For the whole wave, in which each lane has its own. If `helps`, all lanes share the work of one that has many.
    template <int WaveSize>
    [[nodiscard]] CW_DEVICE Scalar total(int64_t stride, bool helps) const {
        constexpr int most_alone = 16;
        const int lane = lane_index<WaveSize>();
        const bool wants_help = helps && count > most_alone;
        Scalar sum = wants_help ? Scalar{} : add(stride, 0, 1);
        for (auto votes = static_cast<Votes<WaveSize>>(ballot(wants_help)); votes != 0; votes &= votes - 1) {
            const int owner = first_voter(votes);
            const Scalar shared = lane_sum<WaveSize>(shuffle(*this, owner).add(stride, lane, WaveSize));
            if (lane == owner) sum = shared;
        }
        return sum;
    }
};

} // namespace cw::sparse
