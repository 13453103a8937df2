// One channel of one sequence in float64, its gradients, and how far f32 arithmetic may stray from each.
#pragma once

#include <cfloat>
#include <vector>

#include "crosswave/causal_conv.h"
#include "problems/bounded.hpp"
#include "problems/silu.hpp"

namespace problems::causal_conv {

// Among the subnormals, a product's rounding no longer shrinks with it.
inline Bounded product(const Bounded& first, double factor, double factor_error = 0) {
    const Bounded exact = times(first, factor, factor_error);
    return {exact.value, exact.error + (exact.value != 0 ? FLT_TRUE_MIN : 0)};
}

struct Line {
    std::vector<double> weight;
    double bias = 0;
    cw_activation activation = CW_ACTIVATION_NONE;
    int64_t history = 0;
    std::vector<double> inputs; // the initial state, or as many zeros, and then x
    std::vector<int64_t> ids;   // of each token, or empty
    std::vector<double> dy;
    std::vector<double> dlast_state; // or empty

    [[nodiscard]] int64_t length() const { return std::ssize(inputs) - history; }
    [[nodiscard]] bool is_padding(int64_t token) const { return !ids.empty() && ids[token] < 0; }
    [[nodiscard]] double last_state(int64_t entry) const { return inputs[length() + entry]; }

    // Of a sum over the taps, against its terms' magnitudes: `rounding` allows for four of them.
    [[nodiscard]] double tap_error() const { return rounding * std::ceil(static_cast<double>(weight.size()) / 4); }

    // Calls `visit(tap, input)` with the indices of each weight and of the input that it meets.
    template <class Visit>
    void for_each_tap(int64_t token, const Visit& visit) const {
        for (int64_t tap = 0; tap < std::ssize(weight); ++tap) {
            const int64_t source = token - (std::ssize(weight) - 1) + tap;
            if (ids.empty() || (source >= 0 && ids[source] == ids[token])) visit(tap, history + source);
        }
    }

    [[nodiscard]] Bounded sum(int64_t token) const {
        Bounded sum{bias, tap_error() * std::abs(bias)};
        for_each_tap(token,
                     [&](int64_t tap, int64_t input) { sum.add(product({inputs[input]}, weight[tap]), tap_error()); });
        return sum;
    }

    [[nodiscard]] Bounded output(int64_t token) const {
        if (is_padding(token)) return {};
        const Bounded linear = sum(token);
        return {activate(activation, linear.value), activation_error(activation, linear.value, linear.error)};
    }
};

struct Gradients {
    std::vector<Bounded> dinputs;
    std::vector<Bounded> dweight;
    Bounded dbias;
};

// `terms` is how many tokens the whole of dweight is summed over.
inline Gradients gradients_of(const Line& line, int64_t terms) {
    Gradients gradients{std::vector<Bounded>(line.inputs.size()), std::vector<Bounded>(line.weight.size()), {}};
    for (int64_t token = 0; token < line.length(); ++token) {
        if (line.is_padding(token)) continue;
        Bounded dsum{line.dy[token]};
        if (line.activation == CW_ACTIVATION_SILU) {
            const Bounded linear = line.sum(token); // SiLU's curvature is at most a half
            dsum = product(dsum, silu_slope_at(linear.value),
                           linear.error / 2 + gate_error * (1 + std::abs(linear.value)));
        }
        gradients.dbias.add(dsum, sum_error(terms));
        line.for_each_tap(token, [&](int64_t tap, int64_t input) {
            gradients.dinputs[input].add(product(dsum, line.weight[tap]), rounding + line.tap_error());
            gradients.dweight[tap].add(product(dsum, line.inputs[input]), sum_error(terms));
        });
    }
    for (size_t entry = 0; entry < line.dlast_state.size(); ++entry) {
        gradients.dinputs[line.length() + entry].add({line.dlast_state[entry]}, line.tap_error());
    }
    return gradients;
}

} // namespace problems::causal_conv
