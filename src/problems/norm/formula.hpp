// The norm of one group of one row in float64, its gradients, and how far f32 arithmetic may stray from each.
#pragma once

#include <algorithm>
#include <vector>

#include "crosswave/norm.h"
#include "problems/bounded.hpp"
#include "problems/silu.hpp"

namespace problems::norm {

struct Settings {
    bool centred = true;
    bool gate_before = false;
    bool gate_after = false;
    double epsilon = 1e-5;
    bool gate_is_sigmoid = false;
};

// One element's inputs. The defaults stand for absent tensors.
struct Element {
    double x = 0;
    double row_scale = 1;
    double residual = 0;
    double z = 0;
    double weight = 1;
    double bias = 0;
    double dy = 0;
    double dresidual_out = 0;
};

using Group = std::vector<Element>;

// A product that f32 holds on its way to a result: among the subnormals its rounding is absolute.
inline Bounded held_product(const Bounded& first, double factor, double factor_error = 0) {
    const Bounded product = times(first, factor, factor_error);
    return {product.value, product.error + smallest_float};
}

// A negative z's rounding grows in the exponential, and a subnormal sigmoid becomes 0.
inline Bounded gate_of(const Settings& settings, double z) {
    const double gate = settings.gate_is_sigmoid ? 1 / (1 + std::exp(-z)) : silu_of(z);
    const double flushed = z < -87 ? std::abs(gate) : 0;
    return {gate, gate_error * (1 + std::max(-z, 0.0) / 8) * std::abs(gate) + flushed + smallest_float};
}

inline Bounded sum_of(const Element& element) {
    if (element.row_scale == 1 && element.residual == 0) return {element.x, 0};
    const double scaled = element.x * element.row_scale;
    return {scaled + element.residual, rounding * (std::abs(scaled) + std::abs(element.residual)) + smallest_float};
}

// What is normalised.
inline Bounded input_of(const Settings& settings, const Element& element) {
    if (!settings.gate_before) return sum_of(element);
    return held_product(gate_of(settings, element.z), element.x);
}

struct Statistics {
    Bounded mean;
    Bounded rstd;

    [[nodiscard]] Bounded normalised(const Bounded& input) const {
        const double distance = input.value - mean.value;
        const double error = (input.error + mean.error) * (rstd.value + rstd.error) + std::abs(distance) * rstd.error;
        return {distance * rstd.value, error + rounding * std::abs(distance * rstd.value) + smallest_float};
    }

    // As the backward pass reads them. It also halves x and the mean, which rounds subnormals.
    [[nodiscard]] Statistics saved() const {
        const auto rounded = [](const Bounded& exact) {
            return Bounded{exact.value, exact.error + std::abs(static_cast<float>(exact.value) - exact.value)};
        };
        return {rounded({mean.value, mean.error + 2 * smallest_float}), rounded(rstd)};
    }
};

inline Statistics statistics_of(const Settings& settings, const Group& group) {
    const auto count = static_cast<double>(group.size());
    const double summed = sum_error(group.size());
    Bounded mean;
    if (settings.centred) {
        double magnitude = 0;
        double variance = 0;
        for (const Element& element : group) mean.add(input_of(settings, element), 0);
        mean = {mean.value / count, mean.error / count};
        double rest = 0; // what float64's own sum lost
        for (const Element& element : group) rest += input_of(settings, element).value - mean.value;
        mean.value += rest / count;
        for (const Element& element : group) {
            const double value = input_of(settings, element).value;
            magnitude += std::abs(value) / count;
            variance += (value - mean.value) * (value - mean.value) / count;
        }
        // A mean beyond 16 deviations is refined, so its error follows the spread. A constant row has none.
        mean.error += summed * std::min(magnitude, 17 * std::sqrt(variance)) + 2 * smallest_float;
    }
    Bounded squares;
    for (const Element& element : group) {
        const Bounded input = input_of(settings, element);
        const double distance = std::abs(input.value - mean.value);
        squares.value += distance * distance;
        squares.error += (input.error + mean.error) * (2 * distance + input.error + mean.error);
    }
    const double rstd = 1 / std::sqrt(squares.value / count + settings.epsilon);
    const double most = 1 / std::sqrt(std::max(squares.value - squares.error, 0.0) / count + settings.epsilon);
    const double least = 1 / std::sqrt((squares.value + squares.error) / count + settings.epsilon);
    const double error = std::max(most - rstd, rstd - least) + most * (summed + 2 * rounding);
    return {mean, {rstd, rstd == 0 ? 0 : error}};
}

// Before any gate after the norm.
inline Bounded affine_of(const Element& element, const Bounded& normalised) {
    const double scaled = normalised.value * element.weight;
    return {scaled + element.bias, normalised.error * std::abs(element.weight) +
                                       rounding * (std::abs(scaled) + std::abs(element.bias)) + smallest_float};
}

inline Bounded result_of(const Settings& settings, const Element& element, const Statistics& statistics) {
    const Bounded affine = affine_of(element, statistics.normalised(input_of(settings, element)));
    const Bounded gate = settings.gate_after ? gate_of(settings, element.z) : Bounded{1, 0};
    return times(affine, gate.value, gate.error);
}

// An element's terms in the sums over rows.
struct ColumnTerms {
    Bounded dweight;
    Bounded dbias;
};

inline ColumnTerms column_terms_of(const Settings& settings, const Element& element, const Statistics& statistics) {
    const Bounded gradient =
        settings.gate_after ? held_product(gate_of(settings, element.z), element.dy) : Bounded{element.dy, 0};
    return {held_product(statistics.normalised(input_of(settings, element)), gradient.value, gradient.error), gradient};
}

struct Gradients {
    Bounded dx;
    Bounded dresidual;
    Bounded dz;
};

inline std::vector<Gradients> gradients_of(const Settings& settings, const Group& group, const Statistics& statistics) {
    const auto count = static_cast<double>(group.size());
    Bounded along; // the part of the gradient that would only change the variance
    Bounded shift; // and the mean
    for (const Element& element : group) {
        const ColumnTerms terms = column_terms_of(settings, element, statistics);
        along.add(held_product(terms.dweight, element.weight / count), sum_error(group.size()));
        if (settings.centred) shift.add(held_product(terms.dbias, element.weight / count), sum_error(group.size()));
    }

    std::vector<Gradients> all;
    all.reserve(group.size());
    for (const Element& element : group) {
        const Bounded normalised = statistics.normalised(input_of(settings, element));
        const Bounded direct = held_product(column_terms_of(settings, element, statistics).dbias, element.weight);
        Bounded removed = held_product(normalised, along.value, along.error);
        removed.error += normalised.error * along.error; // all that there is in a constant group, where both are 0
        const double magnitude = std::abs(direct.value) + std::abs(removed.value) + std::abs(shift.value);
        const Bounded dinput = held_product({direct.value - removed.value - shift.value,
                                             direct.error + removed.error + shift.error + rounding * magnitude},
                                            statistics.rstd.value, statistics.rstd.error);

        Gradients& ours = all.emplace_back();
        ours.dresidual = {dinput.value + element.dresidual_out,
                          dinput.error + rounding * std::abs(element.dresidual_out)};
        const Bounded factor = settings.gate_before
                                   ? gate_of(settings, element.z)
                                   : Bounded{element.row_scale, rounding * std::abs(element.row_scale)};
        ours.dx = times(ours.dresidual, factor.value, factor.error);
        const Bounded dgate = settings.gate_before ? held_product(dinput, element.x)
                                                   : held_product(affine_of(element, normalised), element.dy);
        const double slope = settings.gate_is_sigmoid ? 1 / (2 + 2 * std::cosh(element.z)) : silu_slope_at(element.z);
        ours.dz = times(dgate, slope, gate_error * (1 + std::abs(element.z)));
    }
    return all;
}

} // namespace problems::norm
