// d = activation(a_scale b_scale (a - a_zero_point) b^T + bias), with a [m, k] and b [n, k]; and the fp8 conversion.
// docs/quant.md lists the keys.
#include "crosswave/quant.h"
#include "problems/activation.hpp"
#include "problems/codes.hpp"

namespace problems {
namespace {

class ScaledGemm : public CodedProblem {
  public:
    explicit ScaledGemm(Setup& setup) : CodedProblem(setup), args_(crosswave::make_args<cw_scaled_gemm_args>()) {
        Options& options = setup.options;
        m_ = setup.size("m", 128, {{"a", 0}});
        n_ = setup.size("n", 128, {{"b", 0}});
        k_ = options.has("a_packing") ? setup.size("k", 128)
                                      : setup.size("k", 128, {{"a", 1}, {options.has("b_packing") ? "" : "b", 1}});
        const cw_dtype dtype = options.dtype("dtype", CW_I8);
        const cw_dtype out = options.dtype("out_dtype", CW_BF16);
        const std::string scales =
            options.choice("scales", {out == CW_I32 ? "none" : "lines", "none", "lines", "tensor", "rows", "columns"});
        const Array* zeros_file = setup.file("a_zero_point");
        const Array* bias_file = setup.file("bias");
        const char* given_zeros = zeros_file == nullptr ? "none" : zeros_file->count() == 1 ? "tensor" : "rows";
        const char* given_bias = bias_file == nullptr ? "none" : bias_file->sizes().size() == 2 ? "rows" : "columns";
        const std::string zero_point = options.choice("zero_point", {given_zeros, "none", "tensor", "rows"});
        const std::string bias = options.choice("bias", {given_bias, "none", "columns", "rows"});
        args_.activation = activation_from(options);

        const double high = dtype == CW_I8 ? 127.49 : 2;
        a_ = coded_input(setup, "a", "a_", dtype, {m_, k_}, high);
        b_ = coded_input(setup, "b", "b_", options.dtype("b_dtype", is_code(dtype) ? dtype : cw_dtype{CW_F8_E4M3}),
                         {n_, k_}, high);
        if (scales != "none") {
            const Sizes rows = scales == "lines" || scales == "rows" ? Sizes{m_} : Sizes{};
            const Sizes columns = scales == "lines" || scales == "columns" ? Sizes{n_} : Sizes{};
            a_scale_ = &optional_input(setup, "a_scale", CW_F32, rows, 1, 0.25 / high, 1 / high);
            b_scale_ = &optional_input(setup, "b_scale", CW_F32, columns, 1, 0.25 / high, 1 / high);
        }
        if (zero_point != "none") {
            zero_point_ = &optional_input(setup, "a_zero_point", CW_I32, zero_point == "rows" ? Sizes{m_} : Sizes{}, 0,
                                          -128, 127);
            args_.b_column_sums = add(setup, "b_column_sums", Role::input, column_sums(setup)).tensor();
        }
        bias_by_rows_ = bias == "rows";
        if (bias != "none") {
            bias_ = &optional_input(setup, "bias", options.dtype("bias_dtype", out),
                                    bias_by_rows_ ? Sizes{m_, 1} : Sizes{n_}, 0);
        }
        d_ = &output(setup, "d", out, {m_, n_});

        const auto transposed = [](const Operand* operand) {
            return operand != nullptr ? crosswave::transposed(operand->tensor()) : cw_tensor{};
        };
        args_.a = a_.codes->tensor();
        args_.b = transposed(b_.codes);
        args_.a_block_scales = tensor_of(a_.scales);
        args_.b_block_scales = transposed(b_.scales);
        args_.b_block_zeros = transposed(b_.zeros);
        std::tie(args_.a_packing, args_.a_block_k) = std::tie(a_.packing, a_.block_k);
        std::tie(args_.b_packing, args_.b_block_k, args_.b_block_n) = std::tie(b_.packing, b_.block_k, b_.block_n);
        args_.a_scale = tensor_of(a_scale_);
        args_.b_scale = tensor_of(b_scale_);
        args_.a_zero_point = tensor_of(zero_point_);
        args_.bias = tensor_of(bias_);
        args_.d = d_->tensor();
        if (out == CW_I32 && zero_point_ != nullptr) {
            bad_count_ = &add(setup, "bad_count", Role::updated, integers(CW_I64, {1000}));
            args_.bad_count = bad_count_->tensor();
        }
        bind(args_);
    }

    [[nodiscard]] Work work() const override {
        return {Problem::work().bytes, 2.0 * static_cast<double>(m_ * n_) * static_cast<double>(k_)};
    }

  private:
    [[nodiscard]] Array column_sums(const Setup& setup) const {
        Array sums(CW_I32, {n_});
        for (int64_t index = 0; index < b_.codes->values().count() && !setup.shapes_only; ++index) {
            sums.set(index / k_, sums.at(index / k_) + b_.codes->values().at(index));
        }
        return sums;
    }

    static double line_value(const Operand* operand, int64_t line, double fallback) {
        return operand != nullptr ? operand->values().at(line % operand->values().count()) : fallback;
    }

    void reference() override {
        const std::vector<int64_t> indices = sample(m_ * n_, 16 * static_cast<double>(k_) + 50);
        double saturated = 0;
        for (const int64_t index : indices) {
            const int64_t row = index / n_;
            const int64_t column = index % n_;
            const Bounded product = coded_dot(handle(), a_, row, b_, column, line_value(zero_point_, row, 0));
            const double scale = line_value(a_scale_, row, 1) * line_value(b_scale_, column, 1);
            const double bias = line_value(bias_, bias_by_rows_ ? row : column, 0);
            const double value = scale * product.value + bias;
            if (args_.d.dtype == CW_I32) {
                const double kept = std::clamp<double>(value, INT32_MIN, INT32_MAX);
                saturated += kept != value ? 1 : 0;
                d_->expect(index, kept);
                continue;
            }
            const double error = std::abs(scale) * product.error +
                                 0x1p-22 * (std::abs(scale * product.value) + std::abs(bias)) + 0x1p-148;
            d_->expect(index, activate(args_.activation, value), activation_error(args_.activation, value, error));
        }
        if (bad_count_ == nullptr) return;
        const auto unchecked = static_cast<double>(m_ * n_ - std::ssize(indices));
        bad_count_->expect(0, bad_count_->values().at(0) + saturated, unchecked);
    }

    cw_scaled_gemm_args args_;
    int64_t m_;
    int64_t n_;
    int64_t k_;
    bool bias_by_rows_;
    CodedOperand a_;
    CodedOperand b_;
    const Operand* a_scale_ = nullptr;
    const Operand* b_scale_ = nullptr;
    const Operand* zero_point_ = nullptr;
    const Operand* bias_ = nullptr;
    Operand* d_;
    Operand* bad_count_ = nullptr;
};

class ConvertFp8 : public Problem {
  public:
    explicit ConvertFp8(Setup& setup) : Problem(setup), args_(crosswave::make_args<cw_convert_fp8_args>()) {
        Options& options = setup.options;
        const Array* file = setup.file("x");
        const Sizes sizes = options.integers("sizes", file != nullptr ? file->sizes() : Sizes{64, 256});
        args_.factor = static_cast<float>(options.number("factor", 1));
        x_ = &input(setup, "x", options.dtype("dtype", file != nullptr ? file->dtype() : CW_BF16), sizes, -500, 500);
        y_ = &output(setup, "y", options.dtype("out_dtype", CW_F8_E4M3), sizes);
        y_->allow_unwritten(); // the poison is an ordinary FNUZ value
        args_.x = x_->tensor();
        args_.y = y_->tensor();
        bind(args_);
    }

  private:
    void reference() override {
        const double largest = args_.y.dtype == CW_F8_E5M2 ? 57344 : INFINITY; // the others saturate as they round
        for (const int64_t index : sample(y_->values().count(), 100)) {
            const double value = round_to(CW_F32, x_->values().at(index) * args_.factor);
            y_->expect(index, std::isfinite(value) ? std::clamp(value, -largest, largest) : value);
        }
    }

    cw_convert_fp8_args args_;
    const Operand* x_;
    Operand* y_;
};

const bool registered = define<ScaledGemm>("scaled_gemm") && define<ConvertFp8>("convert_fp8");

} // namespace
} // namespace problems
