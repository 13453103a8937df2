// The gated activation, forward and backward. docs/activation.md lists the keys.
#include "crosswave/activation.h"
#include "problems/bounded.hpp"
#include "problems/bulk_values.hpp"
#include "problems/silu.hpp"

namespace problems::activation {
namespace {

Bounded slope_at(cw_activation activation, double x) {
    const double bend_error = gate_error * (1 + std::min(std::abs(x), 100.0));
    switch (activation) {
    case CW_ACTIVATION_RELU: return {x <= 0 ? 0.0 : 1.0, 0};
    case CW_ACTIVATION_SQUARED_RELU: return {x < 0 ? 0 : 2 * x, 0};
    case CW_ACTIVATION_SILU: return {silu_slope_at(x), bend_error};
    case CW_ACTIVATION_GELU:
        return {std::erfc(-x / std::numbers::sqrt2) / 2 + x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi),
                bend_error};
    case CW_ACTIVATION_GELU_TANH: {
        const double scale = std::sqrt(2 / std::numbers::pi), tanh = std::tanh(scale * (x + 0.044715 * x * x * x));
        return {(1 + tanh + x * (1 - tanh * tanh) * scale * (1 + 3 * 0.044715 * x * x)) / 2, bend_error};
    }
    default: return {1, 0};
    }
}

// Among the subnormals a product's rounding is absolute.
Bounded product(const Bounded& first, double factor) {
    const Bounded exact = times(first, factor, rounding * std::abs(factor));
    return {exact.value, exact.error + smallest_float};
}

// What both directions have.
class Gated : public BulkProblem {
  protected:
    explicit Gated(Setup& setup)
        : BulkProblem(setup), sizes_{setup.size("rows", 64, {{"gate", 0}}), setup.size("n", 256, {{"gate", 1}})},
          dtype_(setup.float_type(CW_BF16, {"gate"})), up_dtype_(setup.options.dtype("up_dtype", dtype_)),
          out_dtype_(setup.options.dtype("out_dtype", dtype_)), in_place_(setup.options.flag("in_place")),
          activation_(activation_from(setup.options, "silu")) {}

    Operand& matrix(Setup& setup, const std::string& name, cw_dtype dtype, bool is_reused, double reach = 1) {
        return add(setup, name, is_reused ? Role::updated : Role::input,
                   bulk_values(setup, name, dtype, sizes_, -reach, reach));
    }

    Operand& result(Setup& setup, const std::string& name, cw_dtype dtype, Operand* reused) {
        return in_place_ ? *reused : output(setup, name, dtype, sizes_);
    }

    template <class Args>
    [[nodiscard]] Args common_args() const {
        auto args = crosswave::make_args<Args>();
        args.gate = gate_->tensor();
        args.up = up_->tensor();
        args.activation = activation_;
        return args;
    }

    [[nodiscard]] Bounded opened_at(int64_t index) const {
        const double gate = gate_->values().at(index);
        return {activate(activation_, gate), activation_error(activation_, gate, 0) + smallest_float};
    }

    std::vector<int64_t> sampled_elements() { return sample(element_count(sizes_), 1000); }

    Sizes sizes_;
    cw_dtype dtype_;
    cw_dtype up_dtype_;
    cw_dtype out_dtype_;
    bool in_place_;
    cw_activation activation_;
    Operand* gate_ = nullptr;
    Operand* up_ = nullptr;
};

class Forward : public Gated {
  public:
    explicit Forward(Setup& setup) : Gated(setup) {
        gate_ = &matrix(setup, "gate", dtype_, in_place_, 5);
        up_ = &matrix(setup, "up", up_dtype_, false);
        y_ = &result(setup, "y", out_dtype_, gate_);
        auto args = common_args<cw_gated_activation_args>();
        args.y = y_->tensor();
        bind(args);
    }

  private:
    void reference() override {
        for (const int64_t index : sampled_elements())
            expect(y_, index, product(opened_at(index), up_->values().at(index)));
    }

    Operand* y_;
};

class Backward : public Gated {
  public:
    explicit Backward(Setup& setup) : Gated(setup) {
        gate_ = &matrix(setup, "gate", dtype_, in_place_, 5);
        up_ = &matrix(setup, "up", up_dtype_, in_place_);
        dy_ = &matrix(setup, "dy", out_dtype_, false);
        dgate_ = &result(setup, "dgate", dtype_, gate_);
        dup_ = &result(setup, "dup", up_dtype_, up_);
        auto args = common_args<cw_gated_activation_backward_args>();
        args.dy = dy_->tensor();
        args.dgate = dgate_->tensor();
        args.dup = dup_->tensor();
        bind(args);
    }

  private:
    void reference() override {
        for (const int64_t index : sampled_elements()) {
            const double dy = dy_->values().at(index);
            const Bounded slope = slope_at(activation_, gate_->values().at(index));
            expect(dgate_, index, product(product(slope, dy), up_->values().at(index)));
            expect(dup_, index, product(opened_at(index), dy));
        }
    }

    const Operand* dy_;
    Operand* dgate_;
    Operand* dup_;
};

const bool registered = define<Forward>("gated_activation") && define<Backward>("gated_activation_backward");

} // namespace
} // namespace problems::activation
