// Forward 2-D convolution of x [batch, height, width, channels]. docs/conv.md gives the formula and lists the keys.
#include "crosswave/conv.h"
#include "problems/activation.hpp"
#include "problems/dot.hpp"
#include "problems/problem.hpp"

namespace problems {
namespace {

class Conv2d : public Problem {
  public:
    explicit Conv2d(Setup& setup) : Problem(setup), args_(crosswave::make_args<cw_conv2d_args>()) {
        Options& options = setup.options;
        const Sizes x = {setup.size("batch", 2, {{"x", 0}}), setup.size("height", 14, {{"x", 1}}),
                         setup.size("width", 14, {{"x", 2}}), setup.size("channels", 32, {{"x", 3}})};
        const int64_t filters = setup.size("filters", 32, {{"filter", 0}});
        const Array* file = setup.file("filter");
        int32_t taps[2];
        read_pair(options, "taps",
                  file != nullptr && file->sizes().size() == 4 ? Sizes{file->sizes()[1], file->sizes()[2]} : Sizes{3},
                  1, taps);
        read_pair(options, "stride", {1}, 1, args_.stride);
        read_pair(options, "dilation", {1}, 1, args_.dilation);
        read_pair(options, "pad", {0}, 0, args_.pad_before);
        read_pair(options, "pad_after", {args_.pad_before[0], args_.pad_before[1]}, 0, args_.pad_after);
        args_.groups = bounded("groups", options.integer("groups", 1), 1);
        args_.x_zero_point = bounded("x_zero_point", options.integer("x_zero_point", 0), -128);
        args_.y_zero_point = bounded("y_zero_point", options.integer("y_zero_point", 0), -128);
        args_.activation = activation_from(options);
        const cw_dtype dtype = options.dtype("dtype", CW_I8);
        const cw_dtype out = options.dtype("out_dtype", dtype);
        const bool is_int8 = dtype == CW_I8;
        const std::string scale =
            options.choice("scale", {is_int8 && out != CW_I32 ? "filters" : "none", "none", "filters", "tensor"});

        const Sizes filter = {filters, taps[0], taps[1], x[3] / args_.groups};
        Sizes y = {x[0], 0, 0, filters};
        for (const int axis : {0, 1}) {
            const int64_t room = x[axis + 1] + args_.pad_before[axis] + args_.pad_after[axis] -
                                 int64_t{args_.dilation[axis]} * (taps[axis] - 1) - 1;
            y[axis + 1] = room < 0 ? 0 : room / args_.stride[axis] + 1;
        }
        terms_ = element_count({taps[0], taps[1], filter[3]});
        x_ = &input(setup, "x", dtype, x, is_int8 ? -128.49 : -1, is_int8 ? 127.49 : 1);
        filter_ = &input(setup, "filter", dtype, filter, is_int8 ? -128.49 : -1, is_int8 ? 127.49 : 1);
        if (options.flag("bias", setup.file("bias") != nullptr)) {
            const double most = is_int8 ? 20000 : 1;
            bias_ = &optional_input(setup, "bias", options.dtype("bias_dtype", is_int8 ? CW_I32 : out), {filters}, 0,
                                    -most, most);
        }
        if (scale != "none") {
            const double typical = 0.01 / std::sqrt(std::max<double>(1, terms_)); // so that a few results saturate
            scale_ = &optional_input(setup, "scale", CW_F32, scale == "filters" ? Sizes{filters} : Sizes{}, 1,
                                     typical / 2, 1.5 * typical);
        }
        y_ = &output(setup, "y", out, y);

        args_.x = x_->tensor();
        args_.filter = filter_->tensor();
        args_.bias = tensor_of(bias_);
        args_.scale = tensor_of(scale_);
        args_.y = y_->tensor();
        bind(args_);
    }

    [[nodiscard]] Work work() const override {
        return {Problem::work().bytes, 2.0 * static_cast<double>(y_->values().count()) * static_cast<double>(terms_)};
    }

  private:
    static int32_t bounded(const std::string& key, int64_t value, int64_t least) {
        if (value >= least && value <= INT32_MAX) return static_cast<int32_t>(value);
        throw BadInput(key + " is " + std::to_string(value) + ": it must be " + std::to_string(least) + " to 2^31 - 1");
    }

    // One number serves both axes.
    static void read_pair(Options& options, const std::string& key, const Sizes& fallback, int least, int32_t* pair) {
        const Sizes values = options.integers(key, fallback);
        if (values.empty() || values.size() > 2) throw BadInput(key + " must be one number, or two");
        pair[0] = bounded(key, values.front(), least);
        pair[1] = bounded(key, values.back(), least);
    }

    [[nodiscard]] Dot dot(const std::vector<float>& x, const std::vector<float>& weights, int64_t index) const {
        const Sizes& in = x_->values().sizes();
        const Sizes& out = y_->values().sizes();
        const Sizes& taps = filter_->values().sizes();
        const int64_t filter = index % out[3];
        const int64_t column = index / out[3] % out[2];
        const int64_t row = index / out[3] / out[2] % out[1];
        const int64_t image = index / out[3] / out[2] / out[1];
        const int64_t first_channel = filter / (out[3] / args_.groups) * taps[3];
        const double smallest = smallest_kept(handle(), args_.x.dtype);
        Dot dot;
        for (int64_t tap = 0; tap < taps[1] * taps[2]; ++tap) {
            const int64_t h = row * args_.stride[0] - args_.pad_before[0] + tap / taps[2] * args_.dilation[0];
            const int64_t w = column * args_.stride[1] - args_.pad_before[1] + tap % taps[2] * args_.dilation[1];
            if (h < 0 || h >= in[1] || w < 0 || w >= in[2]) continue;
            for (int64_t channel = 0; channel < taps[3]; ++channel) {
                const double value = x[((image * in[1] + h) * in[2] + w) * in[3] + first_channel + channel];
                const double weight = weights[filter * terms_ + tap * taps[3] + channel];
                dot.add(value - args_.x_zero_point, weight, smallest);
            }
        }
        return dot;
    }

    // Exact: the formula names each rounding.
    void expect_from_integer(int64_t index, double total, double scale) {
        if (args_.y.dtype == CW_I32) return y_->expect(index, std::clamp<double>(total, INT32_MIN, INT32_MAX));
        const double scaled = round_to(CW_F32, round_to(CW_F32, total) * scale);
        const double value = activate(args_.activation, scaled);
        if (args_.y.dtype != CW_I8) return y_->expect(index, value, activation_error(args_.activation, scaled, 0));
        y_->expect(index, std::clamp(std::nearbyint(value) + args_.y_zero_point, -128.0, 127.0));
    }

    void reference() override {
        const std::vector<float> x = x_->values().floats();
        const std::vector<float> weights = filter_->values().floats();
        const auto depth = static_cast<double>(terms_);
        for (const int64_t index : sample(y_->values().count(), 4 * depth + 200)) {
            const int64_t filter = index % args_.y.sizes[3];
            const Dot product = dot(x, weights, index);
            const double bias = bias_ != nullptr ? bias_->values().at(filter) : 0;
            const double value = product.sum + bias;
            if (args_.x.dtype == CW_I8) {
                expect_from_integer(index, value,
                                    scale_ != nullptr ? scale_->values().at(filter % scale_->values().count()) : 1);
                continue;
            }
            const double error = product.error(terms_) + 0x1p-22 * (std::abs(product.sum) + std::abs(bias));
            y_->expect(index, activate(args_.activation, value), activation_error(args_.activation, value, error));
        }
    }

    cw_conv2d_args args_;
    int64_t terms_;
    const Operand* x_;
    const Operand* filter_;
    const Operand* bias_ = nullptr;
    const Operand* scale_ = nullptr;
    Operand* y_;
};

const bool registered = define<Conv2d>("conv2d");

} // namespace
} // namespace problems
