// q = v / scale for v = (norm(x activation(gate) + residual) weight + bias) smooth. docs/quant.md lists the keys.
#include <algorithm>

#include "crosswave/quant.h"
#include "problems/activation.hpp"
#include "problems/codes.hpp"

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
        if (given("gate")) gate_ = &input(setup, "gate", dtype, {rows_, n_}, -3, 3);
        args_.activation = activation_from(options);
        const int64_t experts = setup.size("experts", 0);
        if (experts != 0) {
            top_k_ = setup.size("top_k", 2, {{"smooth_ids", 1}});
            const double beyond = options.flag("bad") ? 2 : 0;
            ids_ = &input(setup, "smooth_ids", options.dtype("index_dtype", CW_I32), {rows_, top_k_}, -1 - beyond,
                          static_cast<double>(experts - 1) + beyond);
            bad_count_ = &add(setup, "bad_count", Role::updated, integers(CW_I64, {1000}));
        }
        if (given("smooth") || experts != 0) {
            smooth_ = &optional_input(setup, "smooth", options.dtype("smooth_dtype", CW_F32),
                                      experts != 0 ? Sizes{experts, n_} : Sizes{n_}, 1, 0.25, 2);
        }
        add_outputs(setup);

        args_.gate = tensor_of(gate_);
        args_.smooth_ids = tensor_of(ids_);
        args_.global_scale = tensor_of(global_scale_);
        args_.bad_count = tensor_of(bad_count_);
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
    void add_outputs(Setup& setup) {
        Options& options = setup.options;
        args_.block_size = static_cast<int32_t>(std::min<int64_t>(setup.size("block_size", 0), INT32_MAX));
        args_.power_of_two = options.flag("power_of_two") ? 1 : 0;
        const bool is_packed = options.choice("packing", {"none", "e2m1"}) != "none";
        args_.packing = is_packed ? CW_PACKING_E2M1 : CW_PACKING_NONE;
        if (options.flag("global_scale", setup.file("global_scale") != nullptr))
            global_scale_ = &optional_input(setup, "global_scale", CW_F32, {}, 1, 0.002, 0.02);
        q_ = &output(setup, "q", is_packed ? cw_dtype{CW_U8} : options.dtype("out_dtype", CW_I8),
                     {rows_ * top_k_, n_ / (is_packed ? 2 : 1)});
        q_->allow_unwritten(); // the poison is an ordinary FNUZ value
        const Sizes sizes = args_.block_size == 0
                                ? Sizes{rows_ * top_k_}
                                : Sizes{rows_ * top_k_, (n_ + args_.block_size - 1) / args_.block_size};
        scale_ = &output(setup, "scale", options.dtype("scale_dtype", CW_F32), sizes);
    }

    static double at(const Operand* operand, int64_t index, double fallback) {
        return operand != nullptr ? operand->values().at(index) : fallback;
    }

    // Turns s, whose elements have up to `given_error`, into v, and returns a bound on the error of any element.
    double transform(std::vector<double>& values, double given_error, int64_t expert) const {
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
            const double smooth = at(smooth_, expert * n_ + column, 1);
            const double size =
                (std::abs(values[column] - mean) + 2 * rounded_mean) * std::abs(weight) + std::abs(bias);
            const double underflow = 0x1p-148 * (std::abs(weight) + std::abs(weight / inverse) + 1);
            // An error of s also moves the mean, and the deviation.
            const double carried = given_error * (normalises ? 2 * std::abs(weight) + 2 * inverse * size : 1);
            if (size + carried != 0)
                error = std::max(error, (relative * size + underflow + carried) * std::abs(smooth) + 0x1p-149);
            values[column] = ((values[column] - mean) * weight + bias) * smooth;
        }
        return error;
    }

    [[nodiscard]] double limit() const {
        return args_.q.dtype == CW_I8 ? 127 : args_.q.dtype == CW_U8 ? 6 : range_of(args_.q.dtype).largest;
    }

    // For scales that take only some values, as a number.
    [[nodiscard]] double discrete_scale(double largest) const {
        if (args_.scale.dtype == CW_F8_E4M3) return round_to(CW_F8_E4M3, largest / (limit() * at(global_scale_, 0, 1)));
        if (largest == 0) return args_.scale.dtype == CW_U8 ? 0x1p-127 : 0;
        if (args_.power_of_two != 0)
            return std::exp2(std::max(std::ceil(std::log2(round_to(CW_F32, largest / limit()))), -126.0));
        return std::exp2(std::max(std::logb(largest) - std::logb(limit()), -127.0));
    }

    // Returns what turns the values into codes; NaN if that is not known, or they mean nothing.
    double expect_scale(int64_t index, double largest, double error) {
        const bool is_exponent = args_.scale.dtype == CW_U8;
        if (args_.scale.dtype == CW_F32 && (args_.power_of_two == 0 || !std::isfinite(largest))) {
            const double vanishing = error != 0 && largest <= error ? 0x1p-126 : 0; // the least scale but 0
            if (largest > 0) largest = std::max(largest, limit() * 0x1p-126);
            scale_->expect(index, largest / limit(), (error + 0x1p-23 * largest) / limit() + vanishing);
            return !std::isfinite(largest) ? NAN : largest > 0 ? limit() / largest : 0;
        }
        if (!std::isfinite(largest)) return scale_->expect(index, is_exponent ? 255 : NAN), NAN;
        const double spread = error + (args_.scale.dtype == CW_F8_E4M3 ? 0x1p-22 * largest : 0);
        const double scale = discrete_scale(std::max(largest - spread, 0.0));
        if (scale != discrete_scale(largest + spread)) return scale_->allow_unwritten(), NAN;
        scale_->expect(index, is_exponent ? std::log2(scale) + 127 : scale);
        return scale > 0 ? 1 / (scale * at(global_scale_, 0, 1)) : 0;
    }

    // To the nearest, and of two the even one.
    static int64_t to_e2m1(double value) {
        int64_t best = 0;
        for (int64_t code = 1; code < 8; ++code) {
            const double middle = (from_e2m1(code - 1) + from_e2m1(code)) / 2;
            if (std::abs(value) > middle || (std::abs(value) == middle && code % 2 == 0)) best = code;
        }
        return best + (std::signbit(value) ? 8 : 0);
    }

    void expect_codes(int64_t row, const std::vector<double>& values, int64_t first, int64_t end, double factor,
                      double error) {
        const auto spread = [&](int64_t column) { return factor * (2 * error + 0x1p-22 * std::abs(values[column])); };
        for (int64_t column = first; column < end && args_.packing == CW_PACKING_NONE; ++column) {
            const double code = values[column] * factor;
            q_->expect(row * n_ + column, std::clamp(code, -limit(), limit()),
                       std::abs(code) - spread(column) > limit() ? 0 : spread(column));
        }
        for (int64_t column = first; column < end && args_.packing != CW_PACKING_NONE; column += 2) {
            const auto byte = [&](double side) {
                return to_e2m1(values[column] * factor + side * spread(column)) +
                       16 * to_e2m1(values[column + 1] * factor + side * spread(column + 1));
            };
            if (factor != 0 && byte(-1) == byte(1) && values[column] != 0 && values[column + 1] != 0)
                q_->expect((row * n_ + column) / 2, static_cast<double>(byte(1)));
        }
    }

    // Leaves v, and returns its error.
    double find_row(int64_t row, std::vector<double>& values) {
        double error = 0;
        for (int64_t column = 0; column < n_; ++column) {
            const int64_t index = row / top_k_ * n_ + column;
            Bounded term{at(x_, index, 0)};
            if (gate_ != nullptr) {
                const double gate = gate_->values().at(index);
                term = times(term, activate(args_.activation, gate), activation_error(args_.activation, gate, 0));
                term.error += rounding * (std::abs(term.value) + std::abs(at(residual_, index, 0))) + 0x1p-149;
            }
            values[column] = round_to(CW_F32, term.value + at(residual_, index, 0));
            if (sum_ != nullptr) sum_->expect(index, values[column], term.error);
            error = std::max(error, term.error);
        }
        const int64_t expert = ids_ != nullptr ? ids_->values().integer_at(row) : 0;
        if (ids_ == nullptr || (expert >= 0 && expert < smooth_->values().sizes()[0]))
            return transform(values, error, expert);
        std::ranges::fill(values, 0);
        return 0;
    }

    void reference() override {
        std::vector<double> values(n_);
        const int64_t block = args_.block_size != 0 ? args_.block_size : std::max<int64_t>(n_, 1);
        const int64_t blocks = args_.block_size != 0 ? (n_ + block - 1) / block : 1;
        for (const int64_t row : sample(rows_ * top_k_, 1000 * static_cast<double>(n_))) {
            const double error = find_row(row, values);
            for (int64_t index = 0; index < blocks; ++index) {
                const int64_t first = index * block, end = std::min(first + block, n_);
                double largest = 0;
                for (int64_t column = first; column < end; ++column)
                    largest = std::isnan(values[column]) ? NAN : std::max(largest, std::abs(values[column]));
                const double factor = expect_scale(row * blocks + index, largest, error);
                if (!std::isnan(factor)) expect_codes(row, values, first, end, factor, error);
            }
        }
        if (bad_count_ == nullptr) return;
        double count = 1000;
        for (const float id : ids_->values().floats())
            count += id < -1 || id >= static_cast<float>(smooth_->values().sizes()[0]) ? 1 : 0;
        bad_count_->expect(0, count);
    }

    cw_quantize_rows_args args_;
    int64_t rows_;
    int64_t n_;
    int64_t top_k_ = 1;
    const Operand* x_;
    const Operand* gate_ = nullptr;
    const Operand* ids_ = nullptr;
    const Operand* global_scale_ = nullptr;
    Operand* bad_count_ = nullptr;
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
