// What the two general kernels share. A thread holds one state of one channel, a block takes the tokens from one
// checkpoint to the next at a time, and every sum goes through shared memory: so any type, stride and number of states
// will do, on any chip.
#pragma once

#include "ops/ssm/functions.hpp"
#include "ops/ssm/scan/problem.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::ssm {

constexpr int general_threads = CW_SCAN_MAX_STATES;
constexpr int most_general_channels = general_threads / 4;

// Threads for each channel: a power of two, and a whole number of quads.
CW_HOST_DEVICE int state_threads(int states) {
    int threads = 4;
    while (threads < states) threads *= 2;
    return threads;
}

// A value for each channel of the block and token of the interval.
using Elements = float[most_general_channels][checkpoint_interval];

struct GeneralStorage {
    Elements u, steps, y;
    float b_scales[checkpoint_interval];
    float c_scales[checkpoint_interval];
    alignas(chunk_bytes) float terms[checkpoint_interval][general_threads + 4];
};

template <class Number>
class GeneralBlock {
  public:
    using Tokens = Vector<Number, checkpoint_interval>;

    // The block's channels are the first `available` from `first_channel` on, or as many as it has threads for.
    CW_DEVICE GeneralBlock(const Scan& scan, GeneralStorage& shared, int64_t row, int64_t group, int64_t first_channel,
                           int available)
        : scan_(scan), shared_(shared), width_(state_threads(scan.states)), row_(row), group_(group),
          first_channel_(first_channel), channels_(smaller(available, general_threads / width_)) {}

    [[nodiscard]] CW_DEVICE int channels() const { return channels_; }
    [[nodiscard]] CW_DEVICE int own_channel() const { return thread_index() / width_; }
    [[nodiscard]] CW_DEVICE int own_state() const { return thread_index() & (width_ - 1); }
    [[nodiscard]] CW_DEVICE bool active() const { return own_channel() < channels_ && own_state() < scan_.states; }
    [[nodiscard]] CW_DEVICE int tokens() const { return tokens_; }
    // This thread's place in a, in a pool of states, or in b or c.
    [[nodiscard]] CW_DEVICE Field::Index cell(int64_t row) const {
        return {row, group_, first_channel_ + own_channel(), own_state(), first_token_};
    }

    // Calls visit(channel, token, index in u) for this thread's share of the interval, which is always the same.
    template <class Visit>
    CW_DEVICE void for_each_element(const Visit& visit) const {
        CW_NO_UNROLL
        for (int item = thread_index(); item < channels_ * checkpoint_interval; item += general_threads) {
            const int channel = item / checkpoint_interval;
            const int token = item % checkpoint_interval;
            if (token >= tokens_) continue;
            visit(channel, token,
                  Field::Index{.row = row_, .channel = first_channel_ + channel, .token = first_token_ + token});
        }
    }

    // Moves to the sequence's tokens in the interval at `start`, and reads what is per token. A barrier must follow.
    CW_DEVICE void enter(int64_t start, TokenRange range) {
        first_token_ = larger(start, range.first);
        tokens_ = static_cast<int>(smaller(start + checkpoint_interval, range.end) - first_token_);
        for_each_element([&](int channel, int token, const Field::Index& index) CW_INLINE_LAMBDA {
            const float raw = scan_.delta.read(index) + scan_.delta_bias.read_or_zero(index);
            shared_.steps[channel][token] = scan_.softplus ? softplus(raw) : raw;
            shared_.u[channel][token] = scan_.u.read(index);
        });
        if (thread_index() >= tokens_) return;
        shared_.b_scales[thread_index()] = scale_of(scan_.b, thread_index());
        shared_.c_scales[thread_index()] = scale_of(scan_.c, thread_index());
    }

    [[nodiscard]] CW_DEVICE Tokens b() const { return coefficients(scan_.b, scan_.b_per_token, shared_.b_scales); }
    [[nodiscard]] CW_DEVICE Tokens c() const { return coefficients(scan_.c, scan_.c_per_token, shared_.c_scales); }

    // `sums` may then be read by for_each_element without a barrier.
    template <class Term>
    CW_DEVICE void sum_over_states(Elements& sums, const Term& term) const {
        publish(term);
        for_each_element([&](int channel, int token, const Field::Index& /*index*/) CW_INLINE_LAMBDA {
            Vector<float, 4> sum{};
            for (int state = 0; state < width_; state += 4) {
                const auto terms = load<Vector<float, 4>>(&shared_.terms[token][channel * width_ + state]);
                CW_UNROLL
                for (int index = 0; index < 4; ++index) sum[index] += terms[index];
            }
            sums[channel][token] = (sum[0] + sum[1]) + (sum[2] + sum[3]);
        });
    }

    // Calls take(token in the row, state, sum), always on the same thread for the same pair.
    template <class Term, class Take>
    CW_DEVICE void sum_over_channels(const Term& term, const Take& take) const {
        publish(term);
        if (own_state() >= scan_.states) return;
        CW_NO_UNROLL
        for (int token = own_channel(); token < tokens_; token += general_threads / width_) {
            float sum = 0;
            for (int channel = 0; channel < channels_; ++channel)
                sum += shared_.terms[token][channel * width_ + own_state()];
            take(first_token_ + token, own_state(), sum);
        }
    }

  private:
    template <class Term>
    CW_DEVICE void publish(const Term& term) const {
        shared_sync();
        CW_UNROLL
        for (int token = 0; token < checkpoint_interval; ++token) {
            shared_.terms[token][thread_index()] = active() && token < tokens_ ? term(token) : 0;
        }
        shared_sync();
    }

    [[nodiscard]] CW_DEVICE float scale_of(const Field& field, int token) const {
        if (!scan_.normalizes) return 1;
        return rms_scale_of(scan_.states, scan_.epsilon, [&](int state) CW_INLINE_LAMBDA {
            return field.read({.row = row_, .group = group_, .state = state, .token = first_token_ + token});
        });
    }

    // The block reads a per-token tensor once for all its channels, neighbouring threads taking neighbouring tokens.
    [[nodiscard]] CW_DEVICE Tokens coefficients(const Field& field, bool per_token, const float* scales) const {
        Tokens values;
        if (!per_token) {
            const auto constant = field.read_or_zero<Number>(cell(0), active());
            CW_UNROLL
            for (Number& value : values.values) value = constant;
            return values;
        }
        CW_UNROLL
        for (int part = 0; part < (is_complex<Number> ? 2 : 1); ++part) {
            shared_sync();
            stage(field, part, scales);
            shared_sync();
            CW_UNROLL
            for (int token = 0; token < checkpoint_interval; ++token) {
                const float staged = shared_.terms[token][own_state()];
                if constexpr (is_complex<Number>) {
                    values[token] = part == 0 ? Number{staged, 0} : Number{values[token].real, staged};
                } else {
                    values[token] = staged;
                }
            }
        }
        return values;
    }

    CW_DEVICE void stage(const Field& field, int part, const float* scales) const {
        const int token = thread_index() % checkpoint_interval;
        CW_NO_UNROLL
        for (int state = thread_index() / checkpoint_interval * 4; state < scan_.states && token < tokens_;
             state += general_threads / checkpoint_interval * 4) {
            const AnyFloats first =
                field.at({.row = row_, .group = group_, .state = state, .token = first_token_ + token});
            auto quad = (first + part * field.imaginary_stride).gather<4>(field.state_stride, scan_.states - state);
            CW_UNROLL
            for (float& value : quad.values) value *= scales[token];
            store(&shared_.terms[token][state], quad);
        }
    }

    const Scan& scan_;
    GeneralStorage& shared_;
    int width_;
    int64_t row_;
    int64_t group_;
    int64_t first_channel_;
    int channels_;
    int64_t first_token_ = 0;
    int tokens_ = 0;
};

// A complex state stands for itself and its conjugate, so y takes twice the real part.
template <class Number>
constexpr float output_weight = is_complex<Number> ? 2 : 1;

} // namespace cw::ssm
