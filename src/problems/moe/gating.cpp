// Each token's best experts and their weights. docs/moe.md lists the keys.
#include <tuple>

#include "problems/bounded.hpp"
#include "problems/moe/routing.hpp"

namespace problems::moe {
namespace {

class Gating : public Problem {
  public:
    explicit Gating(Setup& setup) : Problem(setup), args_(crosswave::make_args<cw_moe_gating_args>()) {
        tokens_ = setup.size("tokens", 32, {{"logits", 0}});
        experts_ = setup.size("experts", 8, {{"logits", 1}});
        top_k_ = setup.size("top_k", std::min<int64_t>(2, experts_));
        args_.renormalize = setup.options.flag("renormalize") ? 1 : 0;
        const std::vector<std::string> scorings = {"softmax", "sigmoid", "sqrt_softplus"};
        args_.scoring =
            static_cast<int>(std::ranges::find(scorings, setup.options.choice("scoring", scorings)) - scorings.begin());
        args_.groups = small_size(setup, "groups", 0);
        args_.kept_groups = small_size(setup, "kept_groups", args_.groups);
        args_.shared_experts = small_size(setup, "shared_experts", 0);
        args_.scale = static_cast<float>(setup.options.number("scale", 0));
        slots_ = top_k_ + args_.shared_experts;
        if (setup.options.flag("correction_bias", setup.file("correction_bias") != nullptr))
            bias_ = &optional_input(setup, "correction_bias", setup.options.dtype("bias_dtype", CW_F32), {experts_}, 0,
                                    -0.3, 0.3);
        args_.correction_bias = tensor_of(bias_);
        logits_ = &input(setup, "logits", setup.float_type(CW_F32, {"logits"}), {tokens_, experts_}, -6, 6);
        ids_ = &output(setup, "topk_ids", setup.options.dtype("index_dtype", CW_I32), {tokens_, slots_});
        weights_ = &output(setup, "topk_weights", CW_F32, {tokens_, slots_});
        args_.logits = logits_->tensor();
        args_.topk_ids = ids_->tensor();
        args_.topk_weights = weights_->tensor();
        bind(args_);
    }

  private:
    // The exponent's own rounding grows with its size, and exponentials below 2^-126 come out as 0.
    static Bounded power(double exponent) {
        const double value = std::exp(exponent);
        return {value, (value > 0 ? value * rounding * (1 + std::abs(exponent)) : 0) + 0x1p-126};
    }

    static void divide(std::vector<Bounded>& terms, const Bounded& total) {
        const double inverse = 1 / total.value;
        for (Bounded& term : terms) term = times(term, inverse, inverse * (total.error * inverse + gate_error));
    }

    [[nodiscard]] std::vector<Bounded> scores_of(const std::vector<double>& logits) const {
        std::vector<Bounded> scores;
        Bounded total;
        double top = -INFINITY;
        for (const double logit : logits) top = std::max(top, logit);
        for (const double logit : logits) {
            const double relative = gate_error + rounding * std::min(std::abs(logit), 128.0);
            if (args_.scoring == CW_MOE_SCORING_SOFTMAX) {
                total.add(scores.emplace_back(power(logit - top)), sum_error(logits.size()));
            } else if (args_.scoring == CW_MOE_SCORING_SIGMOID) {
                scores.push_back(times({1 / (1 + std::exp(-logit)), 0x1p-126}, 1, relative));
            } else {
                scores.push_back(times(
                    {std::sqrt(std::max(logit, 0.0) + std::log1p(std::exp(-std::abs(logit)))), 0x1p-63}, 1, relative));
            }
        }
        if (args_.scoring == CW_MOE_SCORING_SOFTMAX) divide(scores, total);
        return scores;
    }

    // The best `count` of the candidates, best first. `is_sure` is cleared if roundings could change that.
    static Sizes best_of(Sizes candidates, const std::vector<Bounded>& merits, int64_t count, bool& is_sure) {
        std::ranges::sort(candidates, {}, [&](int64_t index) {
            const bool is_number = !std::isnan(merits[index].value);
            return std::tuple(is_number, is_number ? -merits[index].value : 0, index);
        });
        for (int64_t place = 1; place < std::min(count + 1, std::ssize(candidates)); ++place) {
            const Bounded &better = merits[candidates[place - 1]], &worse = merits[candidates[place]];
            if (better.value - worse.value < better.error + worse.error) is_sure = false;
        }
        candidates.resize(std::min(count, std::ssize(candidates)));
        return candidates;
    }

    static Sizes run_of(int64_t first, int64_t count) {
        Sizes run(count);
        std::iota(run.begin(), run.end(), first);
        return run;
    }

    [[nodiscard]] Sizes chosen(const std::vector<Bounded>& merits, bool& is_sure) const {
        if (args_.kept_groups == args_.groups) return best_of(run_of(0, experts_), merits, top_k_, is_sure);
        const int64_t size = experts_ / args_.groups;
        std::vector<Bounded> of_groups(args_.groups);
        for (int64_t group = 0; group < args_.groups; ++group) {
            bool ignored = true;
            for (const int64_t expert : best_of(run_of(group * size, size), merits, bias_ != nullptr ? 2 : 1, ignored))
                of_groups[group].add(merits[expert], bias_ != nullptr ? rounding : 0);
        }
        Sizes candidates;
        for (const int64_t group : best_of(run_of(0, args_.groups), of_groups, args_.kept_groups, is_sure))
            std::ranges::copy(run_of(group * size, size), std::back_inserter(candidates));
        return best_of(candidates, merits, top_k_, is_sure);
    }

    void reference() override {
        for (const int64_t token : sample(slots_ != 0 ? tokens_ : 0, 100.0 * static_cast<double>(experts_))) {
            for (int64_t shared = 0; shared < args_.shared_experts; ++shared) {
                ids_->expect(token * slots_ + top_k_ + shared, static_cast<double>(experts_ + shared));
                weights_->expect(token * slots_ + top_k_ + shared, 1);
            }
            std::vector<double> logits(experts_);
            for (int64_t expert = 0; expert < experts_; ++expert)
                logits[expert] = logits_->values().at(token * experts_ + expert);
            const std::vector<Bounded> scores = scores_of(logits);
            std::vector<Bounded> merits(experts_);
            for (int64_t expert = 0; expert < experts_; ++expert) {
                const double merit =
                    bias_ != nullptr ? scores[expert].value + bias_->values().at(expert) : logits[expert];
                merits[expert] = {merit, bias_ != nullptr ? scores[expert].error + rounding * std::abs(merit) : 0};
            }
            bool is_sure = true;
            const Sizes experts = chosen(merits, is_sure);
            if (!is_sure) {
                for (Operand* unknown : {ids_, weights_}) unknown->allow_unwritten();
                continue;
            }

            std::vector<Bounded> weights;
            Bounded total{1e-20};
            for (const int64_t expert : experts) total.add(weights.emplace_back(scores[expert]), sum_error(top_k_));
            if (args_.renormalize != 0) divide(weights, total);
            const double scale = args_.scale != 0 ? args_.scale : 1;
            for (int64_t slot = 0; slot < top_k_; ++slot) {
                ids_->expect(token * slots_ + slot, static_cast<double>(experts[slot]));
                expect(weights_, token * slots_ + slot, times(weights[slot], scale, rounding * std::abs(scale)));
            }
        }
    }

    cw_moe_gating_args args_;
    int64_t tokens_;
    int64_t experts_;
    int64_t top_k_;
    int64_t slots_;
    const Operand* bias_ = nullptr;
    const Operand* logits_;
    Operand* ids_;
    Operand* weights_;
};

const bool registered = define<Gating>("moe_gating");

} // namespace
} // namespace problems::moe
