// From a token's raw gate and beta to its decay and its step, and the sums of log decays within a chunk.
#pragma once

#include "ops/recurrent/problem.hpp"
#include "tile/activation.hpp"
#include "tile/wave.hpp"

namespace cw::recurrent {

// A log decay, base 2, whose decay is 0 in f32. A lower one would only swamp the sums of the tokens after it.
constexpr float least_exponent = -160;

// AMD's quick rounding to bf16 would carry a NaN's low bits into its sign, and make it 0.
CW_DEVICE float plain_nan(float value) { return value != value ? bit_cast<float>(0x7FC00000U) : value; }

struct TokenGate {
    float exponent;   // the log decay, base 2
    float step;       // SSD's
    float slope;      // by the raw gate: of the step, or in the delta rule of the log decay
    float rate_slope; // of the log decay, by a or a_log

    [[nodiscard]] CW_DEVICE bool forgets_all() const { return exponent == least_exponent; }
};

// What a head, or one of its key channels, adds to every token's gate.
struct HeadGate {
    float rate;
    float bias;

    // If the bias is `by_channel`, the caller reads it.
    static CW_DEVICE HeadGate of(const Gating& gating, int head, bool by_channel = false) {
        const float rate = gating.rates.present() ? gating.rates.read(head) : 0;
        return {gating.form <= GateForm::softplus_step ? rate : fast_exp2(log2_of_e * rate),
                gating.bias.present() && !by_channel ? gating.bias.read(head) : 0};
    }

    [[nodiscard]] CW_DEVICE TokenGate step_gate(const Gating& gating, float raw) const {
        const float sum = raw + bias;
        const bool is_soft = gating.form == GateForm::softplus_step;
        const float free = is_soft ? softplus(sum) : sum;
        const float step = plain_nan(larger(smaller(free, gating.most), gating.least));
        const float slope = is_soft ? sigmoid(sum) : 1;
        return {exponent_of(step * rate), step, free < gating.least || free > gating.most ? 0 : slope, step};
    }

    [[nodiscard]] CW_DEVICE TokenGate decay_gate(const Gating& gating, float raw) const {
        if (gating.form == GateForm::log_decay) return {exponent_of(raw), 0, 1, 0};
        const float sum = raw + bias;
        if (gating.form == GateForm::softplus_decay) {
            const float log_decay = -rate * softplus(sum);
            return {exponent_of(log_decay), 0, -rate * sigmoid(sum), log_decay};
        }
        const float log_decay = gating.least * sigmoid(rate * sum);
        const float slope = log_decay * sigmoid(-rate * sum) * rate;
        return {exponent_of(log_decay), 0, slope, slope * sum};
    }

    // The same for many raw gates, with one branch.
    template <int Count>
    CW_DEVICE void to_decays(const Gating& gating, Vector<float, Count>& gates) const {
        const auto apply = [&](const auto& exponent) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (float& gate : gates.values) gate = fast_exp2(exponent(gate));
        };
        if (gating.form == GateForm::log_decay)
            return apply([](float raw) CW_INLINE_LAMBDA { return log2_of_e * raw; });
        if (gating.form == GateForm::softplus_decay)
            return apply([&](float raw) CW_INLINE_LAMBDA { return -log2_of_e * rate * softplus(raw + bias); });
        apply([&](float raw) CW_INLINE_LAMBDA { return log2_of_e * gating.least * sigmoid(rate * (raw + bias)); });
    }

  private:
    static CW_DEVICE float exponent_of(float log_decay) {
        return plain_nan(larger(log2_of_e * log_decay, least_exponent));
    }
};

CW_DEVICE float beta_of(const Gating& gating, float raw) {
    if (!gating.beta.present()) return 1;
    return plain_nan(gating.beta_limit != 0 ? gating.beta_limit * sigmoid(raw) : raw);
}

CW_DEVICE float beta_slope(const Gating& gating, float raw) {
    return gating.beta_limit != 0 ? gating.beta_limit * sigmoid(raw) * sigmoid(-raw) : 1;
}

// Of q or k, from the sum of its squares. If that has overflowed the result is NaN, and not a plausible 0.
CW_DEVICE float inverse_norm(float squares) { return fast_rsqrt(squares + 1e-6F) + 0 * squares; }

// Each lane's `Count` neighbouring tokens of a chunk, with one decay for the head. Tokens past its end change nothing.
template <int WaveSize, int Count>
class LaneGates {
  public:
    using Floats = Vector<float, Count>;

    static CW_DEVICE int token(int index) { return lane_index<WaveSize>() * Count + index; }

    // The views start at the chunk's first token.
    CW_DEVICE void fetch(const Matrix& gate, const Matrix& beta, int size) {
        size_ = size;
        fetch(gates_, gate, size);
        fetch(betas_, beta, size);
    }

    [[nodiscard]] CW_DEVICE float raw_beta(const Gating& gating, int index) const {
        return betas_[index].value(gating.beta.first.dtype);
    }

    // In the delta rule the step is beta.
    [[nodiscard]] CW_DEVICE TokenGate at(const Gating& gating, const HeadGate& head, bool corrects, int index) const {
        if (token(index) >= size_) return {};
        const float raw = gates_[index].value(gating.gate.first.dtype);
        if (!corrects) return head.step_gate(gating, raw);
        TokenGate gate = head.decay_gate(gating, raw);
        gate.step = beta_of(gating, raw_beta(gating, index));
        return gate;
    }

    // The exponents summed up to and including each token. A decay between two tokens is a difference of these, which
    // after a steep decay would lose the gentle ones. So each is in two parts, and the sums of the first are exact.
    struct Sums {
        Floats steps, high, low;
        float total_high, total_low;
    };

    [[nodiscard]] CW_DEVICE Sums sum_up(const Gating& gating, const HeadGate& head, bool corrects) const {
        Sums sums;
        Floats high, low;
        CW_UNROLL
        for (int index = 0; index < Count; ++index) {
            const TokenGate gate = at(gating, head, corrects, index);
            sums.steps[index] = gate.step;
            sums.high[index] = high[index] = rintf(gate.exponent * 256) / 256;
            sums.low[index] = low[index] = gate.exponent - high[index];
        }
        sums.total_high = sums_before<WaveSize>(high);
        sums.total_low = sums_before<WaveSize>(low);
        CW_UNROLL
        for (int index = 0; index < Count; ++index) {
            sums.high[index] += high[index];
            sums.low[index] += low[index];
        }
        return sums;
    }

  private:
    // A real branch for each width: on NVIDIA even a load that is predicated off waits for an earlier one to its
    // register.
    static CW_DEVICE void fetch(PendingFloat (&values)[Count], const Matrix& column, int size) {
        const bool has_16_bits = column.dtype == CW_F16 || column.dtype == CW_BF16; // an absent one has no type
        const auto fetch_as = [&]<class Bits>(Bits) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int index = 0; index < Count; ++index) {
                const bool wanted = (sizeof(Bits) == 4 || has_16_bits) && token(index) < size;
                values[index] = PendingFloat(wanted ? load<Bits>(column.at(token(index), 0)) : 0U);
            }
            keep_apart<sizeof(Bits)>();
        };
        column.dtype == CW_F32 ? fetch_as(uint32_t{}) : fetch_as(uint16_t{});
    }

    PendingFloat gates_[Count], betas_[Count];
    int size_ = 0;
};

} // namespace cw::recurrent
