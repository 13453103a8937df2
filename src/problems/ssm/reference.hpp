// The selective scan and its gradients in float64, written from the formulas.
#pragma once

#include <functional>

#include "problems/sequences.hpp"
#include "problems/ssm/estimate.hpp"

namespace problems::ssm {

struct Switches {
    bool softplus;
    bool normalize;
    double epsilon;
    int64_t padding_slot;
};

// Receives an element of an output, by the operand's name and its row-major index.
using Emit = std::function<void(const std::string& name, int64_t index, const Estimate& estimate)>;

class Reference {
  public:
    // `inputs` are named as the bench tool's operands.
    Reference(std::map<std::string, const Array*> inputs, Switches switches, std::vector<Sequence> sequences);

    [[nodiscard]] const std::vector<Sequence>& sequences() const { return sequences_; }
    // For each token of each row, whether no live sequence holds it.
    [[nodiscard]] std::vector<bool> idle_tokens() const { return problems::idle_tokens(sequences_, batch_, length_); }

    // out, y, last_state, saved_states and checkpoints.
    void forward(const Sequence& sequence, int64_t channel, const Emit& emit);
    // Every gradient that belongs to one channel, and out.
    void channel_gradients(int64_t channel, const Emit& emit);
    // Those of a per-token b and c, which are sums over channels. grad_c needs no later token and grad_b no earlier
    // one, so a limit on `tokens` gives the first of the one and the last of the other.
    void token_gradients(const Sequence& sequence, int64_t group, int64_t tokens, const Emit& emit);

  private:
    using Vector = std::vector<Estimate>; // over the states

    struct Step {
        Estimate u, raw_step, step, y;
        Vector b, c, decay, before, after;
    };

    struct StepGradients {
        Estimate u, delta, d, z;
        Vector a, b, c;
    };

    [[nodiscard]] const Array* input(const std::string& name) const;
    [[nodiscard]] bool is_per_token(const char* name) const { return input(name)->sizes().size() > 2; }
    [[nodiscard]] int64_t signal_index(int64_t row, int64_t channel, int64_t token) const {
        return (row * channels_ + channel) * length_ + token;
    }
    [[nodiscard]] int64_t token_index(int64_t row, int64_t group, int64_t state, int64_t token) const {
        return (((row * groups_ + group) * states_ + state) * length_ + token) * parts_;
    }
    [[nodiscard]] Vector states_of(const Array* array, int64_t row, int64_t channel) const;
    [[nodiscard]] Vector raw_coefficients(const Array& array, int64_t row, int64_t group, int64_t token) const;
    [[nodiscard]] Vector coefficients(const Array& array, int64_t row, int64_t channel, int64_t token) const;
    [[nodiscard]] Estimate gated(const Step& step, int64_t index) const;

    // Calls `visit` with each token's step, and returns the last state.
    Vector walk(const Sequence& sequence, int64_t channel,
                const std::function<void(int64_t, const Step&)>& visit) const;
    // The same from the last token to the first, returning the gradient of the initial state.
    Vector walk_back(const Sequence& sequence, int64_t channel,
                     const std::function<void(int64_t, const Step&, const StepGradients&)>& visit) const;

    std::map<std::string, const Array*> inputs_;
    Switches switches_;
    int64_t batch_;
    int64_t channels_;
    int64_t length_;
    int64_t states_;
    int64_t groups_ = 1;
    int64_t parts_;
    std::vector<Sequence> sequences_;
};

} // namespace problems::ssm
