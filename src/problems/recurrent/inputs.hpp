// The inputs of SSD and of the delta rule, and one head's share of them. docs/recurrent.md lists the keys.
#pragma once

#include "crosswave/recurrent.h"
#include "problems/recurrent/formula.hpp"
#include "problems/sequences.hpp"

namespace problems::recurrent {

// The operands that the two have in common, by the names that each gives them.
struct Names {
    std::string q, k, v, gate, rate;
};

class RecurrenceProblem : public SequenceProblem {
  protected:
    RecurrenceProblem(Setup& setup, bool corrects, bool updates_state);

    // A token's gate on its way to a log decay, and to SSD's step.
    struct Gate {
        double log_decay, step;
        double slope;      // by the raw gate: of the step, or else of the log decay
        double rate_slope; // of the log decay
    };

    // Some of a head's key channels.
    struct Keys {
        int64_t first, count;
    };

    [[nodiscard]] Head head_of(const Sequence& sequence, int64_t head, Keys keys) const;
    [[nodiscard]] Gate gate_at(int64_t token, int64_t head, int64_t key) const;
    // What normalises a token's q or k, whose first element is at `first`.
    [[nodiscard]] double norm_of(const Operand& operand, int64_t first) const;
    [[nodiscard]] double skip_at(int64_t head, int64_t value) const;

    // Tokens count through all the rows.
    [[nodiscard]] int64_t first_token(const Sequence& sequence) const {
        return sequence.row * length_ + sequence.first;
    }
    [[nodiscard]] int64_t value_index(int64_t token, int64_t head) const { return (token * heads_ + head) * values_; }
    [[nodiscard]] int64_t key_index(int64_t token, int64_t group) const { return (token * groups_ + group) * keys_; }
    [[nodiscard]] int64_t state_index(int64_t slot, int64_t head, int64_t value, int64_t key) const {
        return (slot * heads_ + head) * values_ * keys_ + (corrects_ ? key * values_ + value : value * keys_ + key);
    }
    [[nodiscard]] int64_t gate_columns() const { return by_channel_ ? keys_ : 1; }
    [[nodiscard]] Sizes value_sizes() const { return {batch_, length_, heads_, values_}; }
    [[nodiscard]] Sizes state_sizes(int64_t slots) const {
        return {slots, heads_, corrects_ ? keys_ : values_, corrects_ ? values_ : keys_};
    }
    [[nodiscard]] double cells() const {
        return static_cast<double>(batch_ * length_ * heads_) * static_cast<double>(keys_ * values_);
    }

    Operand& add_input(Setup& setup, const std::string& name, Role role, cw_dtype dtype, const Sizes& sizes,
                       double low = -1, double high = 1);
    Operand& add_states(Setup& setup, const std::string& name, Role role, int64_t slots);
    // Also states what holds whatever the data: the count of bad indices, and zeros for idle tokens.
    std::vector<Sequence> begin_reference(const std::vector<std::string>& per_token_outputs);
    // `index_of` places each term in the output, which may be absent.
    void expect(Operand* output, const Terms& terms, const std::function<int64_t(int64_t)>& index_of) const;

    template <class Args>
    Args input_args() {
        auto args = crosswave::make_args<Args>();
        if constexpr (requires { args.x; }) {
            args.x = v_->tensor();
            args.dt = tensor_of(gate_);
            args.a = tensor_of(rate_);
            args.b = k_->tensor();
            args.c = q_->tensor();
            args.d = tensor_of(skip_);
            args.z = tensor_of(z_);
            args.softplus = softplus_ ? 1 : 0;
            args.dt_min = static_cast<float>(least_);
            args.dt_max = static_cast<float>(most_);
        } else {
            args.q = q_->tensor();
            args.k = k_->tensor();
            args.v = v_->tensor();
            args.g = tensor_of(gate_);
            args.beta = tensor_of(beta_);
            args.a_log = tensor_of(rate_);
            args.normalize_q_k = normalizes_ ? 1 : 0;
            args.scale = static_cast<float>(scale_);
            args.lower_bound = static_cast<float>(least_);
            args.beta_limit = static_cast<float>(beta_limit_);
        }
        args.dt_bias = tensor_of(bias_);
        args.initial_state = tensor_of(initial_);
        args.lengths = tensor("lengths");
        args.sequence_starts = tensor("sequence_starts");
        args.sequence_ids = tensor_of(ids_);
        args.state_slots = tensor("state_slots");
        args.has_initial_state = tensor("has_initial_state");
        args.bad_count = tensor("bad_count");
        args.padding_slot = padding_slot_;
        return args;
    }

    bool corrects_;
    Names names_;
    int64_t batch_, length_, heads_, groups_, keys_, values_;
    int64_t sequences_ = 0, pool_size_ = 0, padding_slot_;
    cw_dtype dtype_, state_dtype_, index_dtype_;
    bool by_channel_ = false, softplus_ = false, normalizes_ = false;
    double scale_ = 1, least_ = 0, most_ = 0, beta_limit_ = 0;
    const Operand *q_ = nullptr, *k_ = nullptr, *v_ = nullptr, *gate_ = nullptr, *rate_ = nullptr, *bias_ = nullptr;
    const Operand *beta_ = nullptr, *skip_ = nullptr, *z_ = nullptr, *ids_ = nullptr;
    Operand* initial_ = nullptr;

  private:
    void add_coefficients(Setup& setup);
    void add_steps(Setup& setup, double fastest, double memory);
    void add_decays(Setup& setup, double fastest, double memory);
    void add_ids(Setup& setup);

    double precision_ = 0; // of a result, against the root of its spread
    bool repeats_values_ = false;
    Sizes state_order_;
};

} // namespace problems::recurrent
