// d = activation(alpha a b^T + beta c + bias), with a [m, k] and b [n, k]. docs/gemm.md lists the keys.
#include "problems/activation.hpp"
#include "problems/dot.hpp"
#include "problems/problem.hpp"

namespace problems {
namespace {

class Gemm : public Problem {
  public:
    explicit Gemm(Setup& setup) : Problem(setup), args_(crosswave::make_args<cw_gemm_args>()) {
        Options& options = setup.options;
        m_ = setup.size("m", 128, {{"a", -2}, {"c", -2}});
        n_ = setup.size("n", 128, {{"b", -2}, {"c", -1}, {"bias", -1}});
        k_ = setup.size("k", 128, {{"a", -1}, {"b", -1}});
        const int64_t batch = setup.size("batch", std::max(file_batches(setup, "a"), file_batches(setup, "b")));
        const bool batched = options.has("batch") || file_rank(setup, "a") == 3 || file_rank(setup, "b") == 3;
        const cw_dtype dtype = setup.float_type(CW_BF16, {"a", "b"});
        const cw_dtype out = options.dtype("out_dtype", dtype);
        const std::string broadcast = options.choice("broadcast", {"none", "a", "b"});
        const std::string layout = options.choice("layout", {"nt", "nn", "tn", "tt"});
        const std::string bias =
            options.choice("bias", {setup.file("bias") != nullptr ? "columns" : "none", "none", "columns", "rows"});
        args_.alpha = static_cast<float>(options.number("alpha", 1));
        args_.beta = static_cast<float>(options.number("beta", setup.file("c") != nullptr ? 1 : 0));
        args_.activation = activation_from(options);

        const auto add_matrix = [&](const std::string& name, int64_t outer, bool k_major) {
            Sizes sizes = {outer, k_};
            Sizes order = k_major ? Sizes{0, 1} : Sizes{1, 0};
            if (setup.file(name) != nullptr ? file_rank(setup, name) == 3 : batched && broadcast != name) {
                sizes.insert(sizes.begin(), setup.file(name) != nullptr && file_batches(setup, name) == 1 ? 1 : batch);
                order = {0, order[0] + 1, order[1] + 1};
            }
            return &add(setup, name, Role::input, values(setup, name, dtype, sizes), order);
        };
        a_ = add_matrix("a", m_, layout[0] == 'n');
        b_ = add_matrix("b", n_, layout[1] == 't');

        const Sizes sizes = batched ? Sizes{batch, m_, n_} : Sizes{m_, n_};
        if (options.flag("in_place")) {
            c_ = d_ = &add(setup, "d", Role::updated, values(setup, "d", out, sizes));
        } else {
            if (args_.beta != 0) c_ = &optional_input(setup, "c", options.dtype("c_dtype", out), sizes, 0);
            d_ = &output(setup, "d", out, sizes);
        }
        bias_by_rows_ = bias == "rows";
        if (bias != "none") {
            bias_ = &optional_input(setup, "bias", options.dtype("bias_dtype", out),
                                    bias_by_rows_ ? Sizes{m_, 1} : Sizes{n_}, 0);
        }

        args_.a = a_->tensor();
        args_.b = crosswave::transposed(b_->tensor());
        args_.c = tensor_of(c_);
        args_.bias = tensor_of(bias_);
        args_.d = d_->tensor();
        bind(args_);
    }

    [[nodiscard]] Work work() const override {
        return {Problem::work().bytes, 2.0 * static_cast<double>(d_->values().count()) * static_cast<double>(k_)};
    }

  private:
    static size_t file_rank(const Setup& setup, const std::string& name) {
        return setup.file(name) != nullptr ? setup.file(name)->sizes().size() : 0;
    }

    static int64_t file_batches(const Setup& setup, const std::string& name) {
        return file_rank(setup, name) == 3 ? setup.file(name)->sizes()[0] : 1;
    }

    void reference() override {
        const std::vector<float> a = a_->values().floats();
        const std::vector<float> b = b_->values().floats();
        const double smallest = smallest_kept(handle(), args_.a.dtype);
        const auto depth = static_cast<double>(k_);
        const auto line = [&](const std::vector<float>& matrix, int64_t index) {
            return matrix.data() + (k_ != 0 ? index * k_ % std::ssize(matrix) : 0); // a broadcast operand wraps round
        };

        for (const int64_t index : sample(d_->values().count(), depth + 50)) {
            const int64_t row = index / n_;
            const int64_t column = index % n_;
            const Dot product =
                args_.alpha == 0 ? Dot{} : Dot::of(line(a, row), line(b, row / m_ * n_ + column), k_, smallest);
            const double c = args_.beta != 0 ? args_.beta * c_->values().at(index) : 0;
            const double bias = bias_ != nullptr ? bias_->values().at(bias_by_rows_ ? row % m_ : column) : 0;
            const double value = args_.alpha * product.sum + c + bias;
            const double error = std::abs(args_.alpha) * product.error(k_) +
                                 0x1p-22 * (std::abs(args_.alpha * product.sum) + std::abs(c) + std::abs(bias));
            d_->expect(index, activate(args_.activation, value), activation_error(args_.activation, value, error));
        }
    }

    cw_gemm_args args_;
    int64_t m_;
    int64_t n_;
    int64_t k_;
    bool bias_by_rows_;
    const Operand* a_;
    const Operand* b_;
    const Operand* c_ = nullptr;
    const Operand* bias_ = nullptr;
    Operand* d_;
};

const bool registered = define<Gemm>("gemm");

} // namespace
} // namespace problems
