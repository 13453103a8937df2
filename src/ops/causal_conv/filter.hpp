// One channel's formula, one token at a time. Every kernel is a way to feed it.
#pragma once

#include "ops/causal_conv/problem.hpp"
#include "platform/host/launch.hpp"
#include "tile/activation.hpp"
#include "tile/architecture.hpp"
#include "tile/rows/row_team.hpp"

namespace cw::causal_conv {

// Bit j says that a token sees the input j tokens back; 0 is a token of no sequence. An unseen input is left out
// rather than multiplied by 0, so that its NaN goes nowhere. Higher bits mean nothing.
using TapMask = uint32_t;

CW_HOST_DEVICE constexpr TapMask first_taps(int count) { return (1U << count) - 1; }

CW_DEVICE bool sees(TapMask mask, int lag) { return (mask & 1U << lag) != 0; }

// A value for each of the latest tokens, by lag.
struct Window {
    float at[most_taps];

    CW_DEVICE void push(float value) {
        CW_UNROLL
        for (int lag = most_taps - 1; lag > 0; --lag) at[lag] = at[lag - 1];
        at[0] = value;
    }
};

// dweight by lag, then dbias.
constexpr int gradient_planes = most_taps + 1;
using FilterGradient = Vector<float, gradient_planes>;

CW_DEVICE float silu_slope(float value) {
    const float share = sigmoid(value);
    const float scaled = value * share;
    return share + (scaled - scaled * share);
}

struct Filter {
    float taps[most_taps]; // past the width, anything
    float bias;

    [[nodiscard]] CW_DEVICE float sum(const Window& inputs, TapMask mask) const {
        float sum = bias + taps[0] * inputs.at[0];
        CW_UNROLL
        for (int lag = 1; lag < most_taps; ++lag) {
            if (sees(mask, lag)) sum += taps[lag] * inputs.at[lag];
        }
        return sum;
    }

    [[nodiscard]] CW_DEVICE float output(const Window& inputs, TapMask mask, bool has_silu) const {
        const float linear = sum(inputs, mask);
        const float share = sigmoid(linear);
        return sees(mask, 0) ? (has_silu ? linear * share : linear) : 0;
    }

    // The gradient before the activation.
    [[nodiscard]] CW_DEVICE float dsum(const Window& inputs, TapMask mask, bool has_silu, float dy) const {
        const float slope = silu_slope(sum(inputs, mask));
        return sees(mask, 0) ? (has_silu ? dy * slope : dy) : 0;
    }

    // Moves `dinputs` on by one token and adds that token's terms. Its oldest entry is then complete.
    CW_DEVICE void spread(Window& dinputs, TapMask mask, float dsum) const {
        dinputs.push(sees(mask, 0) ? taps[0] * dsum : 0);
        CW_UNROLL
        for (int lag = 1; lag < most_taps; ++lag) {
            if (sees(mask, lag)) dinputs.at[lag] += taps[lag] * dsum;
        }
    }
};

CW_DEVICE void add_token(FilterGradient& gradient, const Window& inputs, TapMask mask, float dsum) {
    CW_UNROLL
    for (int lag = 0; lag < most_taps; ++lag) {
        if (sees(mask, lag)) gradient[lag] += dsum * inputs.at[lag];
    }
    if (sees(mask, 0)) gradient[most_taps] += dsum;
}

// Of `Count` neighbouring channels.
template <int Count>
CW_DEVICE Vector<Filter, Count> load_filters(const Convolution& problem, int64_t channel) {
    Vector<Filter, Count> filters;
    typename ElementRuns::Raw biases[Count];
    CW_UNROLL
    for (int index = 0; index < Count; ++index) {
        biases[index] = ElementRuns::fetch(problem.bias, 0, channel + index, problem.bias.present());
    }
    const FloatMatrix& weight = problem.weight;
    with_float_type(weight.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
        CW_UNROLL
        for (int lag = 0; lag < most_taps; ++lag) {
            const int64_t offset =
                channel * weight.row_stride + larger(problem.width - 1 - lag, 0) * weight.column_stride;
            const T* tap = static_cast<const T*>(weight.data) + offset;
            CW_UNROLL
            for (int index = 0; index < Count; ++index, tap += weight.row_stride) {
                filters[index].taps[lag] = to_float(load_constant<T>(tap));
            }
        }
    });
    CW_UNROLL
    for (int index = 0; index < Count; ++index)
        filters[index].bias = ElementRuns::floats(problem.bias, biases[index])[0];
    return filters;
}

// A wide filter is read a tap at a time.
CW_DEVICE float tap_of(const Convolution& problem, int64_t channel, int lag) {
    return ElementRuns::read(problem.weight, channel, problem.width - 1 - lag);
}

CW_DEVICE float bias_of(const Convolution& problem, int64_t channel) {
    return ElementRuns::read(problem.bias, 0, channel, problem.bias.present());
}

// The masks of eight tokens in a word, the earliest lowest.
constexpr int tokens_in_a_word = 8;

// Every token sees every tap.
constexpr uint32_t open_word = UINT32_MAX;

CW_DEVICE TapMask mask_of(uint32_t word, int token) { return word >> most_taps * token; }

CW_DEVICE uint32_t unbroken_word(const Convolution& problem) { return first_taps(problem.width) * 0x11111111U; }

// The word that starts at `token`, which may be up to 7 before the row. Tokens outside the row have no taps.
// `words` is [batch, length], or null if each row is one whole sequence.
CW_DEVICE uint32_t masks_from(const uint32_t* words, const Convolution& problem, int64_t batch, int64_t token) {
    const int64_t first = larger<int64_t>(token, 0);
    if (first >= problem.length) return 0;
    const int missing = tokens_in_a_word - within_tile(problem.length - first, tokens_in_a_word);
    const uint32_t word = words != nullptr ? load_constant<uint32_t>(words + batch * problem.length + first)
                                           : unbroken_word(problem) >> most_taps * missing;
    return word << most_taps * static_cast<int>(first - token);
}

} // namespace cw::causal_conv
