// The scan across lanes. A channel's lanes each take a run of eight tokens, and go through the states one at a time: a
// lane walks its run from zero, the lanes combine what their runs do, and each walks again from its true start.
//
// That is twice the arithmetic of the tiled kernels for a state. But no lane idles when the states are few, their
// number may be any, and a short sequence takes a few rounds and not a step for each token.
#pragma once

#include "ops/ssm/scan/summaries.hpp"
#include "platform/device/pinned.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::ssm {

constexpr int run_tokens = checkpoint_interval / 2;
constexpr int run_threads = 256;
constexpr int most_run_cells = 2048; // a block's channels times their states

using Run = Vector<float, run_tokens>;

// What a block works on.
struct RunJob {
    Partition::Place place;
    Sequence sequence;

    static CW_DEVICE RunJob of(const Scan& scan, const Partition& partition, int64_t block) {
        const Partition::Place place = partition.place(block, 0, 1);
        return {place, scan.sequences[place.sequence]};
    }
};

// Keeps the job out of the lanes' registers, in shared memory unless the chip has scalar ones.
template <class Arch>
struct JobHome {
    RunJob job;

    CW_DEVICE const RunJob& keep(const RunJob& found) {
        if (thread_index() == 0) job = found;
        shared_sync();
        return job;
    }
};

template <class Arch>
    requires all_have<Arch, feature::scalar_registers>
struct JobHome<Arch> {
    // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): the overload below refuses a temporary
    static CW_DEVICE const RunJob& keep(const RunJob& found) { return found; }
    static void keep(const RunJob&&) = delete;
};

// A thread's place. Lanes past the slab's last channel repeat it, and write nothing.
template <int WaveSize, class T>
class RunLane {
  public:
    // A run whose loads may still be in flight.
    struct Stored {
        Vector<uint32_t, run_tokens * sizeof(T) / 4> words;

        [[nodiscard]] CW_DEVICE Run floats() const { return to_floats(bit_cast<Vector<T, run_tokens>>(words)); }
    };

    CW_DEVICE RunLane(const RunJob& job, const Partition& partition)
        : place(job.place), sequence(job.sequence), lanes(run_threads / partition.slab_channels),
          position(thread_index() & (lanes - 1)), slab_channel(thread_index() / lanes),
          channel(place.first_channel + smaller(slab_channel, place.channels - 1)) {}

    const Partition::Place& place;
    const Sequence& sequence;
    int lanes; // of a channel: a power of two
    int position;
    int slab_channel;
    int64_t channel;
    int64_t token = 0; // the run's first

    [[nodiscard]] CW_DEVICE bool is_real() const { return slab_channel < place.channels; }
    [[nodiscard]] CW_DEVICE int round_tokens() const { return lanes * run_tokens; }
    [[nodiscard]] CW_DEVICE int64_t round() const { return token - position * run_tokens; }
    // Rounds start at a checkpoint, so every other lane's run does.
    [[nodiscard]] CW_DEVICE int64_t first_round() const {
        return sequence.tokens.first & -int64_t{checkpoint_interval};
    }

    // Or the compiler keeps every tensor's in registers.
    CW_DEVICE void forget_addresses() {
        channel = place.first_channel + smaller(opaque(slab_channel), place.channels - 1);
    }

    CW_DEVICE void enter(int64_t round) {
        token = round + position * run_tokens;
        forget_addresses();
        held_ = ~(~0U << within_tile(sequence.tokens.end() - token, run_tokens)) &
                ~0U << within_tile(sequence.tokens.first - token, run_tokens);
    }

    [[nodiscard]] CW_DEVICE bool holds(int index) const { return (held_ >> index & 1) != 0; }

    // Zero outside the sequence.
    [[nodiscard]] CW_DEVICE Stored fetch(const Field& field, int state = 0) const {
        Vector<Four, 2> halves{};
        const T* first = address(field, state);
        if (moves_whole(field, first)) {
            CW_UNROLL
            for (int half = 0; half < 2; ++half) {
                if (holds(4 * half)) halves[half] = load<Four>(first + 4 * half);
            }
            return bit_cast<Stored>(halves);
        }
        Vector<T, run_tokens> values{};
        CW_UNROLL
        for (int index = 0; index < run_tokens; ++index, first = pinned(first + field.token_stride)) {
            if (holds(index)) values[index] = load<T>(first);
        }
        return bit_cast<Stored>(values);
    }

    CW_DEVICE void write(const Field& field, const Run& floats) const {
        if (!field.present()) return;
        const auto values = from_floats<T>(floats);
        T* first = address(field, 0);
        if (try_to_fill_sectors(field, first, bit_cast<Vector<Four, 2>>(values)) || !is_real()) return;
        if (moves_whole(field, first)) {
            CW_UNROLL
            for (int half = 0; half < 2; ++half) {
                if (holds(4 * half)) store(first + 4 * half, bit_cast<Vector<Four, 2>>(values)[half]);
            }
            return;
        }
        CW_UNROLL
        for (int index = 0; index < run_tokens; ++index, first = pinned(first + field.token_stride)) {
            if (holds(index)) store(first, values[index]);
        }
    }

    // The run that is `rounds` further on, if it starts within the sequence.
    CW_DEVICE void prefetch_run(const Field& field, int rounds) const {
        const int64_t ahead = rounds * round_tokens();
        if (field.present() && token + ahead >= sequence.tokens.first && token + ahead < sequence.tokens.end())
            prefetch(address(field, 0) + ahead * field.token_stride);
    }

    [[nodiscard]] CW_DEVICE Run steps_of(const Stored& delta, const Scan& scan, float bias) const {
        Run steps = delta.floats();
        make_steps(steps, scan, bias);
        CW_UNROLL
        for (int index = 0; index < run_tokens; ++index) steps[index] = holds(index) ? steps[index] : 0;
        return steps;
    }

    // What one state needs.
    struct Coefficients {
        Stored b, c;
        float a;

        // Finite, so that a step of 0 never changes a state.
        [[nodiscard]] CW_DEVICE float rate() const { return limited(a * log2_of_e, FLT_MAX); }
    };

    [[nodiscard]] CW_DEVICE Coefficients fetch_coefficients(const Scan& scan, int state) const {
        const int64_t offset = scan.a.offset({.channel = channel, .state = state});
        return {fetch(scan.b, state), fetch(scan.c, state),
                load_constant<float>(static_cast<const float*>(scan.a.first.data) + offset)};
    }

    // Each lane's run takes what enters it to 2^exponent times that, plus `own`. Returns what enters the lane's run
    // from the lanes before it, or with `Direction` -1 from those after it; `outside` for the first.
    template <int Direction>
    [[nodiscard]] CW_DEVICE float entering(float own, float exponent, float outside) const {
        const int lane = lane_index<WaveSize>();
        const int behind = Direction > 0 ? position : lanes - 1 - position;
        // The square root of the decay, which stays in f32's range as long as a decayed value can.
        float root = smaller(fast_exp2(0.5F * exponent), FLT_MAX);
        CW_NO_UNROLL
        for (int distance = 1; distance < lanes; distance *= 2) {
            const auto earlier = shuffle(Vector<float, 2>{own, root}, (lane - Direction * distance) & (WaveSize - 1));
            own = behind >= distance ? earlier[0] * root * root + own : own;
            root = smaller(earlier[1] * root, FLT_MAX); // unused from here on where there was no earlier lane
        }
        const float earlier = shuffle(own, (lane - Direction) & (WaveSize - 1));
        return behind > 0 ? earlier : outside;
    }

    // Over those of the channel's lanes that are a multiple of `apart` from this one.
    [[nodiscard]] CW_DEVICE float channel_sum(float term, int apart = 1) const {
        CW_NO_UNROLL
        for (int distance = apart; distance < lanes; distance *= 2)
            term += shuffle(term, lane_index<WaveSize>() ^ distance);
        return term;
    }

  private:
    using Four = Vector<T, 4>;

    [[nodiscard]] CW_DEVICE T* address(const Field& field, int state) const {
        return static_cast<T*>(field.first.data) + field.offset({sequence.row, place.group, channel, state, token});
    }

    // Whether both halves of the run are aligned vectors, each all inside the sequence or all outside.
    [[nodiscard]] CW_DEVICE bool moves_whole(const Field& field, const T* first) const {
        return field.token_stride == 1 && is_aligned(first, sizeof(Four)) && held_ == (held_ & 0x11U) * 0xFU;
    }

    // A store of part of a sector costs the L2 a read. A run of f32 is a sector and takes two stores, so a pair of
    // lanes trade halves, and write one's run and then the other's.
    CW_DEVICE bool try_to_fill_sectors(const Field& field, T* first, const Vector<Four, 2>& halves) const {
        constexpr uint32_t all = (1U << run_tokens) - 1;
        const bool is_whole = is_real() && field.token_stride == 1 && is_aligned(first, chunk_bytes) && held_ == all;
        if constexpr (sizeof(halves) == chunk_bytes) {
            if (is_whole) store(first, halves);
            return is_whole;
        } else {
            const bool is_odd = position % 2 != 0;
            Four earlier, later;
            CW_UNROLL
            for (int index = 0; index < 4; ++index) {
                const T first_half = halves[0][index], second_half = halves[1][index];
                const T traded = shuffle_xor<1>(is_odd ? +first_half : +second_half);
                earlier[index] = is_odd ? +traded : +first_half;
                later[index] = is_odd ? +second_half : +traded;
            }
            if (shuffle_xor<1>(held_) != all || !is_whole) return false;
            store(first - (is_odd ? 4 : 0), earlier);
            store(first + (is_odd ? 4 : run_tokens), later);
            return true;
        }
    }

    uint32_t held_ = 0; // a bit for each of the run's tokens that is the sequence's
};

CW_DEVICE float duration_of(const Run& steps) {
    float duration = 0;
    CW_UNROLL
    for (const float step : steps.values) duration += step;
    return limited(duration, FLT_MAX);
}

} // namespace cw::ssm
