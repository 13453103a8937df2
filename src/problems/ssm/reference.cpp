#include "problems/ssm/reference.hpp"

#include <algorithm>

namespace problems::ssm {
namespace {

Estimate element(const Array* array, int64_t index) { return array != nullptr ? array->at(index) : 0; }

void add(std::vector<Estimate>& sums, const std::vector<Estimate>& terms) {
    for (size_t index = 0; index < sums.size(); ++index) sums[index] += terms[index];
}

// From the gradient of the normalised values to that of the raw ones.
void pass_through_norm(std::vector<Estimate>& gradient, const std::vector<Estimate>& raw, double epsilon) {
    const Estimate scale = rms_scale(raw, epsilon);
    Estimate along;
    for (size_t state = 0; state < raw.size(); ++state) along += raw[state] * scale * gradient[state];
    along = along * (1.0 / static_cast<double>(raw.size()));
    for (size_t state = 0; state < raw.size(); ++state) {
        gradient[state] = scale * (gradient[state] - raw[state] * scale * along);
    }
}

} // namespace

Reference::Reference(std::map<std::string, const Array*> inputs, Switches switches, std::vector<Sequence> sequences)
    : inputs_(std::move(inputs)), switches_(switches), batch_(input("u")->sizes()[0]),
      channels_(input("u")->sizes()[1]), length_(input("u")->sizes()[2]), states_(input("A")->sizes()[1]),
      parts_(is_complex(input("A")->dtype()) ? 2 : 1), sequences_(std::move(sequences)) {
    for (const char* name : {"B", "C"}) {
        if (input(name)->sizes().size() == 4) groups_ = input(name)->sizes()[1];
    }
}

const Array* Reference::input(const std::string& name) const {
    const auto found = inputs_.find(name);
    return found != inputs_.end() ? found->second : nullptr;
}

Reference::Vector Reference::states_of(const Array* array, int64_t row, int64_t channel) const {
    Vector values(states_);
    for (int64_t state = 0; state < states_ && array != nullptr; ++state) {
        values[state] = array->complex_at((row * channels_ + channel) * states_ + state);
    }
    return values;
}

Reference::Vector Reference::raw_coefficients(const Array& array, int64_t row, int64_t group, int64_t token) const {
    Vector values(states_);
    for (int64_t state = 0; state < states_; ++state) {
        const int64_t index = token_index(row, group, state, token);
        values[state] = std::complex<double>(array.at(index), parts_ == 2 ? array.at(index + 1) : 0);
    }
    return values;
}

Reference::Vector Reference::coefficients(const Array& array, int64_t row, int64_t channel, int64_t token) const {
    if (array.sizes().size() == 2) return states_of(&array, 0, channel);
    Vector values = raw_coefficients(array, row, channel / (channels_ / groups_), token);
    if (switches_.normalize) normalize(values, switches_.epsilon);
    return values;
}

Estimate Reference::gated(const Step& step, int64_t index) const {
    return input("z") != nullptr ? step.y * silu(input("z")->at(index)) : step.y;
}

Reference::Vector Reference::walk(const Sequence& sequence, int64_t channel,
                                  const std::function<void(int64_t, const Step&)>& visit) const {
    const Vector a = states_of(input("A"), 0, channel);
    const Estimate bias = element(input("delta_bias"), channel);
    const Estimate skip = element(input("D"), channel);
    Step step;
    step.decay.resize(states_);
    step.after = states_of(sequence.continues ? input("initial_state") : nullptr, sequence.slot, channel);
    for (int64_t token = sequence.first; token < sequence.end; ++token) {
        const int64_t index = signal_index(sequence.row, channel, token);
        step.u = input("u")->at(index);
        step.raw_step = input("delta")->at(index) + bias;
        step.step = switches_.softplus ? softplus(step.raw_step) : step.raw_step;
        step.b = coefficients(*input("B"), sequence.row, channel, token);
        step.c = coefficients(*input("C"), sequence.row, channel, token);
        step.before = step.after;
        Estimate sum;
        for (int64_t state = 0; state < states_; ++state) {
            step.decay[state] = exponential(step.step * a[state]);
            step.after[state] = step.decay[state] * step.before[state] + step.step * step.u * step.b[state];
            sum += step.c[state] * step.after[state];
        }
        step.y = static_cast<double>(parts_) * real_part(sum) + skip * step.u;
        visit(token, step);
    }
    return step.after;
}

Reference::Vector
Reference::walk_back(const Sequence& sequence, int64_t channel,
                     const std::function<void(int64_t, const Step&, const StepGradients&)>& visit) const {
    std::vector<Step> steps;
    walk(sequence, channel, [&](int64_t /*token*/, const Step& step) { steps.push_back(step); });
    const Vector a = states_of(input("A"), 0, channel);
    Vector carried = states_of(input("dlast_state"), sequence.index, channel);
    StepGradients gradients{.a = Vector(states_), .b = Vector(states_), .c = Vector(states_)};
    for (int64_t token = sequence.end - 1; token >= sequence.first; --token) {
        const Step& step = steps[token - sequence.first];
        const int64_t index = signal_index(sequence.row, channel, token);
        Estimate grad_y = input("dout")->at(index);
        if (const Array* z = input("z")) {
            gradients.z = grad_y * step.y * silu_slope(z->at(index));
            grad_y = grad_y * silu(z->at(index));
        }
        const Estimate grad_sum = static_cast<double>(parts_) * grad_y;
        Estimate grad_drive;
        Estimate grad_step;
        for (int64_t state = 0; state < states_; ++state) {
            const Estimate adjoint = grad_sum * conjugate(step.c[state]) + carried[state];
            carried[state] = conjugate(step.decay[state]) * adjoint;
            const Estimate grad_exponent = carried[state] * conjugate(step.before[state]);
            grad_drive += real_part(adjoint * conjugate(step.b[state]));
            const Estimate rate(a[state].value, subnormal_rounding); // a kernel may keep it times log2(e)
            grad_step += real_part(grad_exponent * conjugate(rate));
            gradients.a[state] = grad_exponent * step.step;
            gradients.b[state] = adjoint * (step.step * step.u);
            gradients.c[state] = grad_sum * conjugate(step.after[state]);
        }
        gradients.u = element(input("D"), channel) * grad_y + step.step * grad_drive;
        gradients.delta = (grad_step + step.u * grad_drive) * (switches_.softplus ? sigmoid(step.raw_step) : 1);
        gradients.d = grad_y * step.u;
        visit(token, step, gradients);
    }
    return sequence.continues ? carried : Vector(states_);
}

void Reference::forward(const Sequence& sequence, int64_t channel, const Emit& emit) {
    if (!sequence.live) return;
    constexpr int64_t interval = 16;
    const int64_t row_checkpoints = (length_ + interval - 1) / interval;
    const auto emit_states = [&](const std::string& name, int64_t row, const Vector& values) {
        for (int64_t state = 0; state < states_; ++state) {
            emit(name, (row * channels_ + channel) * states_ + state, values[state]);
        }
    };
    const Vector last = walk(sequence, channel, [&](int64_t token, const Step& step) {
        const int64_t index = signal_index(sequence.row, channel, token);
        emit("y", index, step.y);
        emit("out", index, gated(step, index));
        if (token % interval == 0)
            emit_states("checkpoints", sequence.row * row_checkpoints + token / interval, step.before);
        if (const auto save = sequence.saves.find(token + 1 - sequence.first); save != sequence.saves.end())
            emit_states("saved_states", save->second, step.after);
    });
    emit_states("last_state", sequence.slot, last);
}

void Reference::channel_gradients(int64_t channel, const Emit& emit) {
    StepGradients sums{.a = Vector(states_), .b = Vector(states_), .c = Vector(states_)};
    for (const Sequence& sequence : sequences_) {
        const auto visit = [&](int64_t token, const Step& step, const StepGradients& gradients) {
            const int64_t index = signal_index(sequence.row, channel, token);
            emit("out", index, gated(step, index));
            emit("du", index, gradients.u);
            emit("ddelta", index, gradients.delta);
            emit("dz", index, gradients.z);
            sums.delta += gradients.delta;
            sums.d += gradients.d;
            add(sums.a, gradients.a);
            add(sums.b, gradients.b);
            add(sums.c, gradients.c);
        };
        const Vector initial = sequence.live ? walk_back(sequence, channel, visit) : Vector(states_);
        for (int64_t state = 0; state < states_; ++state) {
            emit("dinitial_state", (sequence.index * channels_ + channel) * states_ + state, initial[state]);
        }
    }
    emit("dD", channel, sums.d);
    emit("ddelta_bias", channel, sums.delta);
    for (int64_t state = 0; state < states_; ++state) {
        emit("dA", channel * states_ + state, sums.a[state]);
        if (!is_per_token("B")) emit("dB", channel * states_ + state, sums.b[state]);
        if (!is_per_token("C")) emit("dC", channel * states_ + state, sums.c[state]);
    }
}

void Reference::token_gradients(const Sequence& sequence, int64_t group, int64_t tokens, const Emit& emit) {
    if (!sequence.live) return;
    tokens = std::min(tokens, sequence.end - sequence.first);
    for (const bool is_b : {true, false}) {
        const char* name = is_b ? "B" : "C";
        if (!is_per_token(name)) continue;
        Sequence part = sequence;
        part.first = is_b ? sequence.end - tokens : sequence.first;
        part.end = part.first + tokens;
        std::vector<Vector> sums(tokens, Vector(states_));
        for (int64_t channel = 0; channel < channels_ / groups_; ++channel) {
            walk_back(part, group * (channels_ / groups_) + channel,
                      [&](int64_t token, const Step& /*step*/, const StepGradients& gradients) {
                          add(sums[token - part.first], is_b ? gradients.b : gradients.c);
                      });
        }
        const std::string output = std::string("d") + name;
        for (int64_t token = part.first; token < part.end; ++token) {
            Vector& sum = sums[token - part.first];
            if (switches_.normalize) {
                pass_through_norm(sum, raw_coefficients(*input(name), sequence.row, group, token), switches_.epsilon);
            }
            for (int64_t state = 0; state < states_; ++state) {
                const int64_t index = token_index(sequence.row, group, state, token);
                emit(output, index, real_part(sum[state]));
                if (parts_ == 2) emit(output, index + 1, {sum[state].value.imag(), sum[state].variance});
            }
        }
    }
}

} // namespace problems::ssm
