// q = v / scale for v = (norm(x + residual) weight + bias) smooth. docs/quant.md lists the keys.
#include <algorithm>

#include "crosswave/quant.h"
#include "problems/problem.hpp"

namespace problems {
namespace {

class QuantizeRows : public Problem {
  public:
    explicit QuantizeRows(Setup& setup) : Problem(setup), args_(crosswave::make_args<cw_quantize_rows_args>()) {
        Options& options = setup.options;
        rows_ = setup.size("rows", 16, {{"x", 0}});
        n_ = setup.size("n", 256, {{"x", 1}});
        const cw_dtype dtype = setup.float_type(CW_BF16, {"x"});
        const std::vector<std::string> norms = {"none", "layer", "rms"};
        args_.norm = static_cast<int>(std::ranges::find(norms, options.choice("norm", norms)) - norms.begin());
        args_.epsilon = static_cast<float>(options.number("epsilon", args_.epsilon));
        const auto given = [&](const std::string& name) { return options.flag(name, setup.file(name) != nullptr); };

        x_ = &input(setup, "x", dtype, {rows_, n_}, -2, 3);
        const cw_dtype sum_type = options.dtype("residual_dtype", dtype);
        if (options.flag("in_place")) {
            residual_ = sum_ = &add(setup, "residual", Role::updated, values(setup, "residual", sum_type, {rows_, n_}));
        } else {
            if (given("residual")) residual_ = &optional_input(setup, "residual", sum_type, {rows_, n_}, 0);
            if (options.flag("residual_out")) sum_ = &output(setup, "residual_out", sum_type, {rows_, n_});
        }
        if (given("weight")) weight_ = &optional_input(setup, "weight", dtype, {n_}, 1, 0.5, 1.5);
        if (given("bias")) bias_ = &optional_input(setup, "bias", dtype, {n_}, 0);
        if (given("smooth"))
            smooth_ = &optional_input(setup, "smooth", options.dtype("smooth_dtype", CW_F32), {n_}, 1, 0.25, 2);
        q_ = &output(setup, "q", options.dtype("out_dtype", CW_I8), {rows_, n_});
        q_->allow_unwritten(); // the poison is an ordinary FNUZ value
        scale_ = &output(setup, "scale", CW_F32, {rows_});

        args_.x = x_->tensor();
        args_.residual = tensor_of(residual_);
        args_.weight = tensor_of(weight_);
        args_.bias = tensor_of(bias_);
        args_.smooth = tensor_of(smooth_);
        args_.q = q_->tensor();
        args_.scale = scale_->tensor();
        args_.residual_out = tensor_of(sum_);
        bind(args_);
    }

  private:
    static double at(const Operand* operand, int64_t index, double fallback) {
        return operand != nullptr ? operand->values().at(index) : fallback;
    }

    // Turns s into v, and returns a bound on the error of any element.
    double transform(std::vector<double>& values) const {
        const auto count = static_cast<double>(n_);
        const bool normalises = args_.norm != CW_QUANTIZE_NO_NORM;
        double mean = 0, variance = 0, error = 0;
        if (args_.norm == CW_QUANTIZE_LAYER_NORM && n_ != 0) { // about the first, so that a constant row's is exact
            for (const double value : values) mean += (value - values[0]) / count;
            mean += values[0];
        }
        for (const double value : values) variance += (value - mean) * (value - mean) / count;
        const double inverse = normalises ? 1 / std::sqrt(variance + args_.epsilon) : 1;
        // A thread adds up to n / 256 terms in turn before the team's tree, and the square root is good to 2^-22.
        const double relative = normalises ? 0x1p-24 * (16 + std::sqrt(count) / 4) : 0x1p-23;
        // A mean of more than 16 deviations is kept in two floats.
        const double rounded_mean = std::min(std::abs(mean), 16 * std::sqrt(variance));
        for (int64_t column = 0; column < n_; ++column) {
            const double weight = inverse * at(weight_, column, 1);
            const double bias = at(bias_, column, 0);
            const double smooth = at(smooth_, column, 1);
            const double size =
                (std::abs(values[column] - mean) + 2 * rounded_mean) * std::abs(weight) + std::abs(bias);
            const double underflow = 0x1p-148 * (std::abs(weight) + std::abs(weight / inverse) + 1);
            if (size != 0) error = std::max(error, (relative * size + underflow) * std::abs(smooth) + 0x1p-149);
            values[column] = ((values[column] - mean) * weight + bias) * smooth;
        }
        return error;
    }

    void reference() override {
        const cw_dtype dtype = args_.q.dtype;
        const double limit =
            dtype == CW_I8 ? 127 : (dtype == CW_F8_E4M3 ? 448 : (dtype == CW_F8_E4M3_FNUZ ? 240 : 57344));
        std::vector<double> values(n_);
        for (const int64_t row : sample(rows_, 1000 * static_cast<double>(n_))) {
            for (int64_t column = 0; column < n_; ++column) {
                const int64_t index = row * n_ + column;
                values[column] = round_to(CW_F32, at(x_, index, 0) + at(residual_, index, 0));
                if (sum_ != nullptr) sum_->expect(index, values[column]);
            }
            const double error = transform(values);
            double largest = 0;
            for (const double value : values) largest = std::isnan(value) ? NAN : std::max(largest, std::abs(value));
            const double vanishing = error != 0 && largest <= error ? 0x1p-126 : 0; // the least scale but 0
            if (largest > 0) largest = std::max(largest, limit * 0x1p-126);
            scale_->expect(row, largest / limit, (error + 0x1p-23 * largest) / limit + vanishing);
            if (!std::isfinite(largest)) continue; // the scale says that the row's codes mean nothing
            const double factor = largest > 0 ? limit / largest : 0;
            for (int64_t column = 0; column < n_; ++column) {
                q_->expect(row * n_ + column, values[column] * factor,
                           factor * (2 * error + 0x1p-22 * std::abs(values[column])));
            }
        }
    }

    cw_quantize_rows_args args_;
    int64_t rows_;
    int64_t n_;
    const Operand* x_;
    const Operand* residual_ = nullptr;
    const Operand* weight_ = nullptr;
    const Operand* bias_ = nullptr;
    const Operand* smooth_ = nullptr;
    Operand* q_;
    Operand* scale_;
    Operand* sum_ = nullptr;
};

const bool registered = define<QuantizeRows>("quantize_rows");

} // namespace
} // namespace problems
