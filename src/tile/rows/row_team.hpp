// A team is the threads that share a row: a power of two of them, from one to the whole block, chosen at launch.
// So one kernel puts many short rows in a wave, or spreads a long one over several.
#pragma once

#include <bit>

#include "tile/arithmetic.hpp"
#include "tile/wave.hpp"

namespace cw {

// The base-2 logarithm of the smallest team with `wanted` lanes, or of `most`.
inline int team_shift_for(int64_t wanted, int most) {
    return std::bit_width(static_cast<unsigned>(larger(1, within_tile(wanted, most)) - 1));
}

struct Quotient {
    int64_t whole;
    int64_t rest;
};

// Takes an index apart, and spares the usual divisor of 1 a 64-bit division.
CW_DEVICE Quotient divide(int64_t index, int64_t divisor) {
    if (divisor == 1) return {index, 0};
    const auto whole = static_cast<int64_t>(static_cast<uint64_t>(index) / static_cast<uint64_t>(divisor));
    return {whole, index - whole * divisor};
}

template <int Threads>
struct Team {
    int lanes;
    int lane;
    int count; // of the block's teams
    int index;

    CW_DEVICE explicit Team(int shift)
        : lanes(1 << shift), lane(thread_index() & (lanes - 1)), count(Threads >> shift),
          index(thread_index() >> shift) {}

    // Each lane gives a run, and the block adds them over its teams in a fixed order. Lane l's sum goes to
    // `sums + l * Length`, which is aligned to a run, if that offset is below `limit`. The whole block must call it.
    template <int Length>
    CW_DEVICE void sum_over_teams(Vector<float, Length> run, Vector<float, Length> (&shared)[Threads], float* sums,
                                  int64_t limit) const {
        CW_NO_UNROLL
        for (int half = Threads / 2; half >= lanes; half /= 2) {
            if (thread_index() >= half && thread_index() < 2 * half) store(&shared[thread_index()], run);
            shared_sync();
            if (thread_index() >= half) continue;
            const auto other = load<Vector<float, Length>>(&shared[thread_index() + half]);
            CW_UNROLL
            for (int element = 0; element < Length; ++element) run[element] += other[element];
        }
        if (index == 0 && lane * Length < limit) store(sums + lane * Length, run);
        shared_sync();
    }
};

// Combines each aligned group of `lanes` lanes, at most `Most`, in a fixed order. All of them get the result.
template <int Most, int Count, class Combine>
CW_DEVICE void reduce_lanes(Vector<float, Count>& values, int lanes, const Combine& combine) {
    if constexpr (Most > 1) {
        reduce_lanes<Most / 2>(values, lanes, combine);
        if (lanes < Most) return;
        CW_UNROLL
        for (float& value : values.values) value = combine(value, shuffle_xor<Most / 2>(value));
    }
}

// Reductions of up to `Count` values at a time within each team. The whole block must make the same calls.
template <int WaveSize, int Threads, int Count = 1>
class TeamReducer {
  public:
    using Values = Vector<float, Count>;
    static constexpr int waves = Threads / WaveSize;

    // Calls take the two halves in turn, so that one barrier a call is enough.
    struct Storage {
        Values of_wave[2][waves];
    };

    CW_DEVICE TeamReducer(const Team<Threads>& team, Storage& storage) : lanes_(team.lanes), storage_(storage) {}

    // `combine` must be commutative, so that all lanes get the same bits.
    template <int Some = Count, class Combine>
    CW_DEVICE Vector<float, Some> reduce(Vector<float, Some> values, const Combine& combine) {
        static_assert(Some <= Count);
        reduce_lanes<WaveSize>(values, lanes_, combine);
        if (lanes_ <= WaveSize) return values;

        const int team_waves = lanes_ / WaveSize;
        const int wave = wave_index<WaveSize>();
        half_ ^= 1;
        if (lane_index<WaveSize>() == 0) store(&storage_.of_wave[half_][wave], values);
        shared_sync();
        values = load<Vector<float, Some>>(
            &storage_.of_wave[half_][(wave & -team_waves) + (thread_index() & (team_waves - 1))]);
        reduce_lanes<waves>(values, team_waves, combine);
        return values;
    }

    template <int Some = Count>
    CW_DEVICE Vector<float, Some> sum(const Vector<float, Some>& values) {
        return reduce(values, [](float first, float second) CW_INLINE_LAMBDA { return first + second; });
    }

    // Whether any team that must make its calls with this one says so. A team's lanes all say the same.
    CW_DEVICE bool any_team(bool says) {
        if (lanes_ <= WaveSize) return ballot(says) != 0;
        if (lanes_ == Threads) return says;
        half_ ^= 1;
        if (lane_index<WaveSize>() == 0) storage_.of_wave[half_][wave_index<WaveSize>()][0] = says ? 1 : 0;
        shared_sync();
        return ballot(storage_.of_wave[half_][thread_index() & (waves - 1)][0] != 0) != 0;
    }

  private:
    int lanes_;
    int half_ = 0;
    Storage& storage_;
};

} // namespace cw
