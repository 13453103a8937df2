// Each token's largest logits and their softmax. docs/moe.md lists the keys.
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
        logits_ = &input(setup, "logits", setup.float_type(CW_F32, {"logits"}), {tokens_, experts_}, -6, 6);
        ids_ = &output(setup, "topk_ids", setup.options.dtype("index_dtype", CW_I32), {tokens_, top_k_});
        weights_ = &output(setup, "topk_weights", CW_F32, {tokens_, top_k_});
        args_.logits = logits_->tensor();
        args_.topk_ids = ids_->tensor();
        args_.topk_weights = weights_->tensor();
        bind(args_);
    }

  private:
    void reference() override {
        if (top_k_ == 0) return;
        for (const int64_t token : sample(tokens_, 100.0 * static_cast<double>(experts_))) {
            const auto logit = [&](int64_t expert) { return logits_->values().at(token * experts_ + expert); };
            std::vector<int64_t> order(experts_);
            std::iota(order.begin(), order.end(), 0);
            const auto rank = [&](int64_t expert) {
                const bool is_number = !std::isnan(logit(expert));
                return std::tuple(is_number, is_number ? -logit(expert) : 0, expert);
            };
            std::ranges::sort(order, {}, rank);

            // The exponent's own rounding grows with its size, and exponentials below 2^-126 come out as 0.
            const auto power = [&](int64_t expert) {
                const double exponent = logit(expert) - logit(order[0]);
                const double value = std::exp(exponent);
                return Bounded{value, (value > 0 ? value * rounding * (1 - exponent) : 0) + 0x1p-126};
            };
            Bounded total;
            const int64_t terms = args_.renormalize != 0 ? top_k_ : experts_;
            for (int64_t term = 0; term < terms; ++term) total.add(power(order[term]), sum_error(terms));
            for (int64_t slot = 0; slot < top_k_; ++slot) {
                ids_->expect(token * top_k_ + slot, static_cast<double>(order[slot]));
                const double inverse = 1 / total.value;
                expect(weights_, token * top_k_ + slot,
                       times(power(order[slot]), inverse, inverse * (total.error * inverse + gate_error)));
            }
        }
    }

    cw_moe_gating_args args_;
    int64_t tokens_;
    int64_t experts_;
    int64_t top_k_;
    const Operand* logits_;
    Operand* ids_;
    Operand* weights_;
};

const bool registered = define<Gating>("moe_gating");

} // namespace
} // namespace problems::moe
