// SSD and the delta rule, forward and backward.
#include <future>

#include "problems/bounded.hpp"
#include "problems/recurrent/inputs.hpp"
#include "problems/silu.hpp"

namespace problems::recurrent {
namespace {

// What the reference spends on one cell of the state for one token, in the units of Problem::sample.
constexpr double cell_operations = 8;

template <bool Corrects>
class Forward : public RecurrenceProblem {
  public:
    explicit Forward(Setup& setup) : RecurrenceProblem(setup, Corrects, setup.options.flag("update_state")) {
        out_ = &output(setup, "out", dtype_, value_sizes());
        const bool in_place = setup.options.flag("update_state"), saves = add_saves(setup, sequences_, index_dtype_);
        if (setup.options.flag("last_state", !saves)) {
            // With slots, what the other slots hold must stay.
            last_ = in_place ? initial_
                             : &add_states(setup, "last_state",
                                           find("state_slots") != nullptr ? Role::updated : Role::output, pool_size_);
        }
        if (saves) saved_ = in_place ? initial_ : &add_states(setup, "saved_states", Role::updated, pool_size_);

        auto args = input_args<std::conditional_t<Corrects, cw_delta_rule_args, cw_ssd_args>>();
        args.out = out_->tensor();
        args.last_state = tensor_of(last_);
        args.saved_slots = tensor("saved_slots");
        args.saved_tokens = tensor("saved_tokens");
        args.saved_states = tensor_of(saved_);
        bind(args);
    }

    [[nodiscard]] Work work() const override { return {Problem::work().bytes, (Corrects ? 6 : 4) * cells()}; }

  private:
    void reference() override {
        const std::vector<Sequence> sequences = begin_reference({"out"});
        std::vector<Sequence> live;
        std::ranges::copy_if(sequences, std::back_inserter(live), &Sequence::live);
        const double operations = cell_operations * static_cast<double>((length_ + 8) * keys_ * values_);
        for (const int64_t item : sample(std::ssize(live) * heads_, operations))
            check_head(live[item / heads_], item % heads_);
        expect_pools(sequences, last_, saved_);
    }

    void check_head(const Sequence& sequence, int64_t head) {
        std::map<int64_t, int64_t> wanted = sequence.saves;
        wanted[sequence.end - sequence.first] = sequence.slot;
        Walked walked = walk(head_of(sequence, head, {0, keys_}), wanted);
        const auto index_of = [&](int64_t index) {
            return value_index(first_token(sequence) + index / values_, head) + index % values_;
        };
        for (int64_t index = 0; index < std::ssize(walked.out); ++index) {
            Term& term = walked.out[index];
            const double skipped = skip_at(head, index % values_) * v_->values().at(index_of(index));
            term += {skipped, 0x1p-20 * skipped * skipped};
            if (z_ != nullptr)
                term = Term{term.value, term.spread + std::pow(range_of(dtype_).least_normal, 2)} *
                       silu_of(z_->values().at(index_of(index)));
        }
        expect(out_, walked.out, index_of);
        const auto expect_state = [&](Operand* pool, int64_t token, int64_t slot) {
            expect(pool, walked.states[token],
                   [&](int64_t cell) { return state_index(slot, head, cell / keys_, cell % keys_); });
        };
        expect_state(last_, sequence.end - sequence.first, sequence.slot);
        for (const auto& [token, slot] : sequence.saves) expect_state(saved_, token, slot);
    }

    Operand *out_, *last_ = nullptr, *saved_ = nullptr;
};

template <bool Corrects>
class Backward : public RecurrenceProblem {
  public:
    explicit Backward(Setup& setup) : RecurrenceProblem(setup, Corrects, false) {
        dout_ = &add_input(setup, "dout", Role::input, dtype_, value_sizes());
        if (setup.options.flag("dlast_state", setup.file("dlast_state") != nullptr))
            dlast_ = &add_states(setup, "dlast_state", Role::input, sequences_);
        const bool wants_all = setup.options.flag("optional_gradients", true);
        for (const Operand* of : {q_, k_, v_, gate_, rate_, bias_, beta_, skip_, z_}) {
            const bool is_required = of == q_ || of == k_ || of == v_ || (!Corrects && (of == gate_ || of == rate_));
            if (of != nullptr && (wants_all || is_required))
                output(setup, "d" + of->name(), of->values().dtype(), of->values().sizes());
        }
        if (initial_ != nullptr && wants_all) add_states(setup, "dinitial_state", Role::output, sequences_);

        auto args = input_args<std::conditional_t<Corrects, cw_delta_rule_backward_args, cw_ssd_backward_args>>();
        if constexpr (Corrects) {
            args.dq = tensor("dq");
            args.dk = tensor("dk");
            args.dv = tensor("dv");
            args.dg = tensor("dg");
            args.dbeta = tensor("dbeta");
            args.da_log = tensor("dA_log");
        } else {
            args.dx = tensor("dx");
            args.ddt = tensor("ddt");
            args.da = tensor("dA");
            args.db = tensor("dB");
            args.dc = tensor("dC");
            args.dd = tensor("dD");
            args.dz = tensor("dz");
        }
        args.dout = dout_->tensor();
        args.dlast_state = tensor_of(dlast_);
        args.ddt_bias = tensor("ddt_bias");
        args.dinitial_state = tensor("dinitial_state");
        bind(args);
    }

    [[nodiscard]] Work work() const override { return {Problem::work().bytes, (Corrects ? 12 : 8) * cells()}; }

  private:
    // A parameter's gradient is a sum over the tokens.
    struct HeadSums {
        Terms rate, bias, skip;
    };

    Operand* gradient_of(const Operand* input) { return input != nullptr ? find("d" + input->name()) : nullptr; }

    // Where the budget does not reach to all, it takes the first head and the last. The delta rule's keys mix, so its
    // groups are taken whole; for SSD's it then takes a few keys of one sequence.
    void reference() override {
        const std::vector<Sequence> sequences =
            begin_reference({"d" + names_.q, "d" + names_.k, "d" + names_.v, "d" + names_.gate, "dz", "dbeta"});
        if (heads_ == 0) return;
        const int64_t group_heads = heads_ / groups_;
        const bool is_complete = std::ssize(sample(64, 4 * cell_operations * cells() / 64)) == 64;
        const bool takes_groups = is_complete || Corrects;
        const int64_t count = takes_groups ? groups_ : heads_, together = takes_groups ? group_heads : 1;
        std::vector<std::future<void>> items;
        for (int64_t item = 0; item < count; item += is_complete ? 1 : std::max<int64_t>(count - 1, 1)) {
            items.push_back(std::async(is_complete ? std::launch::deferred : std::launch::async, [=, this, &sequences] {
                check_heads(sequences, item * together, together, takes_groups);
            }));
        }
        const auto longest = std::ranges::max_element(
            sequences, {}, [](const Sequence& each) { return each.live ? each.end - each.first : -1; });
        if (!takes_groups && longest->live) {
            const Keys keys{keys_ - std::min<int64_t>(keys_, 2), std::min<int64_t>(keys_, 2)};
            Terms dq, dk;
            for (int64_t head = heads_ - group_heads; head < heads_; ++head)
                add_to(dq, dk, gradients_of(*longest, head, keys));
            const std::scoped_lock lock(expecting_);
            check_coefficients(*longest, groups_ - 1, keys, dq, dk);
        }
        for (std::future<void>& item : items) item.get();
    }

    [[nodiscard]] double gate_factor(int64_t index) const {
        return z_ != nullptr ? silu_of(z_->values().at(index)) : 1;
    }

    [[nodiscard]] Gradients gradients_of(const Sequence& sequence, int64_t head, Keys keys) const {
        Head own = head_of(sequence, head, keys);
        for (int64_t index = 0; index < own.length * values_; ++index) {
            const int64_t place = value_index(first_token(sequence) + index / values_, head) + index % values_;
            own.dout.push_back(dout_->values().at(place) * gate_factor(place));
        }
        for (int64_t cell = 0; cell < values_ * keys.count && dlast_ != nullptr; ++cell)
            own.dlast.push_back(dlast_->values().at(
                state_index(sequence.index, head, cell / keys.count, keys.first + cell % keys.count)));
        return differentiate(own);
    }

    static void add_to(Terms& dq, Terms& dk, const Gradients& gradients) {
        dq.resize(gradients.dq.size());
        dk.resize(gradients.dk.size());
        for (size_t index = 0; index < dq.size(); ++index) {
            dq[index] += gradients.dq[index];
            dk[index] += gradients.dk[index];
        }
    }

    void check_heads(const std::vector<Sequence>& sequences, int64_t first_head, int64_t count, bool is_group) {
        const bool by_value = skip_ != nullptr && skip_->values().sizes().size() == 2;
        std::vector<HeadSums> sums(count, {Terms(1), Terms(gate_columns()), Terms(by_value ? values_ : 1)});
        for (const Sequence& sequence : sequences) {
            Terms dq, dk;
            for (int64_t head = first_head; head < first_head + count; ++head) {
                Gradients gradients = sequence.live ? gradients_of(sequence, head, {0, keys_}) : Gradients{};
                if (!sequence.live || !sequence.continues) gradients.dinitial.assign(values_ * keys_, {});
                add_to(dq, dk, gradients);
                const std::scoped_lock lock(expecting_);
                check_values(sequence, head, gradients, sums[head - first_head]);
                check_gates(sequence, head, gradients, sums[head - first_head]);
                expect(find("dinitial_state"), gradients.dinitial,
                       [&](int64_t cell) { return state_index(sequence.index, head, cell / keys_, cell % keys_); });
            }
            const std::scoped_lock lock(expecting_);
            if (is_group) check_coefficients(sequence, first_head / count, {0, keys_}, dq, dk);
        }
        const std::scoped_lock lock(expecting_);
        for (int64_t head = first_head; head < first_head + count; ++head) {
            const auto expect_sums = [&](const Operand* of, const Terms& terms) {
                expect(gradient_of(of), terms, [&](int64_t index) { return head * std::ssize(terms) + index; });
            };
            expect_sums(rate_, sums[head - first_head].rate);
            expect_sums(bias_, sums[head - first_head].bias);
            expect_sums(skip_, sums[head - first_head].skip);
        }
    }

    void check_values(const Sequence& sequence, int64_t head, Gradients& gradients, HeadSums& sums) {
        const auto index_of = [&](int64_t index) {
            return value_index(first_token(sequence) + index / values_, head) + index % values_;
        };
        for (int64_t index = 0; index < std::ssize(gradients.dv) && !Corrects; ++index) {
            const double input = v_->values().at(index_of(index)), given = dout_->values().at(index_of(index));
            const double skip = skip_at(head, index % values_), gradient = given * gate_factor(index_of(index));
            gradients.dv[index] += Term{gradient, gradient * gradient} * skip;
            sums.skip[index % std::ssize(sums.skip)] += Term{gradient, gradient * gradient} * input;
            Term& out = gradients.out[index] += {skip * input, std::pow(skip * input, 2)};
            if (z_ == nullptr) continue;
            // The slope passes through 0, where its own terms cancel.
            out = Term{out.value * silu_slope_at(z_->values().at(index_of(index))), out.square()} * given;
        }
        expect(gradient_of(v_), gradients.dv, index_of);
        expect(gradient_of(z_), gradients.out, index_of);
    }

    void check_gates(const Sequence& sequence, int64_t head, Gradients& gradients, HeadSums& sums) {
        const int64_t columns = gate_columns(), first = first_token(sequence);
        Terms& gates = gradients.dlog_decays;
        double peak = 0;
        for (const Term& term : gates) peak = std::isfinite(term.square()) ? std::max(peak, term.square()) : peak;
        // A pair of tokens counts for every gate between them, so the errors of that many gates go together.
        Values reach(columns);
        for (int64_t index = 0; index < std::ssize(gates); ++index) {
            const Gate gate = gate_at(first + index / columns, head, index % columns);
            double& together = reach[index % columns] = reach[index % columns] * std::exp(gate.log_decay) + 2;
            // Kernels find it as a difference of its neighbours' terms, in f32.
            const Term by_decay{gates[index].value,
                                gates[index].square() + peak * (dtype_ == CW_F32 ? 0x1p-6 : 0x1p-18)};
            gates[index] = by_decay * (Corrects ? 1 : rate_->values().at(head));
            if (!Corrects) gates[index] += gradients.dsteps[index];
            gates[index] = gates[index] * gate.slope;
            sums.rate[0] += Term{by_decay.value, by_decay.spread * together} * gate.rate_slope;
            sums.bias[index % columns] += {gates[index].value, gates[index].spread * together};
        }
        expect(gradient_of(gate_), gates,
               [&](int64_t index) { return ((first + index / columns) * heads_ + head) * columns + index % columns; });

        const auto beta_index = [&](int64_t token) { return (first + token) * heads_ + head; };
        for (int64_t token = 0; token < std::ssize(gradients.dsteps) && beta_limit_ != 0; ++token)
            gradients.dsteps[token] =
                gradients.dsteps[token] * (beta_limit_ / (2 + 2 * std::cosh(beta_->values().at(beta_index(token)))));
        expect(gradient_of(beta_), gradients.dsteps, beta_index);
    }

    // From the gradients of the normalised q and k.
    void check_coefficients(const Sequence& sequence, int64_t group, Keys keys, Terms& dq, Terms& dk) {
        const auto index_of = [&](int64_t index) {
            return key_index(first_token(sequence) + index / keys.count, group) + keys.first + index % keys.count;
        };
        for (const auto& [input, terms] : {std::pair{q_, &dq}, std::pair{k_, &dk}}) {
            for (int64_t first = 0; first < std::ssize(*terms) && Corrects; first += keys_) {
                const double norm = norm_of(*input, index_of(first));
                const auto unit = [&, of = input](int64_t index) {
                    return normalizes_ ? of->values().at(index_of(index)) * norm : 0;
                };
                Term along;
                for (int64_t index = first; index < first + keys_; ++index)
                    along += Term{(*terms)[index].value, (*terms)[index].square()} * unit(index);
                for (int64_t index = first; index < first + keys_; ++index) {
                    Term& term = (*terms)[index];
                    term =
                        Term{term.value - along.value * unit(index), term.square() + (along * unit(index)).square()} *
                        (norm * (input == q_ ? scale_ : 1));
                }
            }
            expect(gradient_of(input), *terms, index_of);
        }
    }

    const Operand *dout_, *dlast_ = nullptr;
    std::mutex expecting_;
};

const bool registered = define<Forward<false>>("ssd") && define<Backward<false>>("ssd_backward") &&
                        define<Forward<true>>("delta_rule") && define<Backward<true>>("delta_rule_backward");

} // namespace
} // namespace problems::recurrent
