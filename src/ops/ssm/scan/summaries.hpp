// When sequences times channels cannot fill the chip, time is cut into chunks. A first launch sums up what each chunk
// does to whatever crosses it: x -> exp(a * duration) x + addition. The second folds those maps to find its start.
#pragma once

#include "ops/ssm/scan/coefficient_tile.hpp"

namespace cw::ssm {

// What is left of `values` after many tokens. `rates` is a, times log2(e). The decay of them all can leave f32's range
// where the result does not, as when it meets a state of 0, so it is applied in parts that each stay in range.
CW_DEVICE Quad decayed(Quad values, const Quad& rates, float duration) {
    constexpr float largest_part = 126;
    constexpr int parts = 3; // enough to take the least float past the greatest
    CW_UNROLL
    for (int state = 0; state < 4; ++state) {
        float exponent = limited(duration, FLT_MAX) * rates[state];
        CW_UNROLL
        for (int done = 0; done < parts; ++done) {
            const float part = limited(exponent, largest_part);
            values[state] *= fast_exp2(part);
            exponent -= part;
        }
    }
    return values;
}

// An entry for each sequence, chunk and channel.
struct Summaries {
    float* additions; // of `tile_states` each
    float* durations; // the sums of dt

    static CW_DEVICE int64_t entry(const Scan& scan, const Partition& partition, int64_t sequence, int chunk,
                                   int64_t channel) {
        return (sequence * partition.chunks + chunk) * scan.channels + channel;
    }

    [[nodiscard]] CW_DEVICE float* addition(int64_t entry, int quad) const {
        return additions + entry * tile_states + 4 * quad;
    }

    CW_DEVICE void fold(Quad& carried, const Quad& rates, int64_t entry, int quad) const {
        const auto duration = load_constant<float>(durations + entry);
        const auto added = load_constant<Quad>(addition(entry, quad));
        carried = decayed(carried, rates, duration);
        CW_UNROLL
        for (int state = 0; state < 4; ++state) carried[state] += added[state];
    }
};

// They are finite, so that a step of 0 never changes a state.
CW_DEVICE Quad read_rates(const Scan& scan, int64_t channel, int quad, bool wanted) {
    Quad rates = scan.a.read_quad_or_zero({.channel = channel, .state = 4 * quad}, wanted);
    CW_UNROLL
    for (float& rate : rates.values) rate = limited(rate * log2_of_e, FLT_MAX);
    return rates;
}

CW_DEVICE Quad read_initial_state(const Scan& scan, const Sequence& sequence, int64_t channel, int quad, bool wanted) {
    return scan.initial_state.read_quad_or_zero({.row = sequence.slot.index, .channel = channel, .state = 4 * quad},
                                                wanted && sequence.continues);
}

// Turns delta into dt. Outside the window the caller makes it 0, under which a state does not change.
template <int Count>
CW_DEVICE void make_steps(Vector<float, Count>& values, const Scan& scan, float bias) {
    CW_UNROLL
    for (float& value : values.values) value += bias;
    if (!scan.softplus) return;
    CW_UNROLL
    for (float& value : values.values) value = softplus(value);
}

} // namespace cw::ssm
