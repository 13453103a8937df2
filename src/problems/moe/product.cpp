// The grouped product over a sorted list, which is random or comes from files. docs/moe.md lists the keys.
#include <optional>

#include "problems/activation.hpp"
#include "problems/moe/listed.hpp"

namespace problems::moe {
namespace {

class Product : public ListedProblem {
  public:
    explicit Product(Setup& setup) : ListedProblem(setup), args_(crosswave::make_args<cw_moe_gemm_args>()) {
        Options& options = setup.options;
        const bool pair_rows =
            options.flag("pair_rows", setup.file("a") != nullptr && setup.file("a")->sizes().size() == 3);
        tokens_ = setup.size("tokens", 32, {{"a", 0}});
        top_k_ = pair_rows ? small_size(setup, "top_k", 2, {{"a", 1}}) : small_size(setup, "top_k", 2);
        experts_ = small_size(setup, "experts", 4, {{"weight", 0}});
        n_ = setup.size("n", 128, {{"weight", 1}});
        k_ = options.has("a_packing")
                 ? setup.size("k", 128)
                 : setup.size("k", 128, {{"a", -1}, {options.has("weight_packing") ? "" : "weight", 2}});
        tile_size_ = small_size(setup, "tile_size", 32);
        args_.activation = activation_from(options);
        args_.accumulate = options.flag("accumulate") ? 1 : 0;
        args_.allow_atomics = options.flag("atomics") ? 1 : 0;
        combines_ = options.flag("combine", args_.accumulate != 0);
        const cw_dtype dtype = setup.float_type(CW_BF16, {"a", "weight"});
        const bool has_codes = is_code(dtype) || options.has("a_packing");
        const cw_dtype out = options.dtype("out_dtype", has_codes ? cw_dtype{CW_BF16} : dtype);
        const cw_dtype weight_type = options.dtype("weight_dtype", dtype);

        const Sizes order = options.choice("layout", {"nk", "kn"}) == "nk" ? Sizes{0, 1, 2} : Sizes{0, 2, 1};
        a_ = coded_input(setup, "a", "a_", dtype, pair_rows ? Sizes{tokens_, top_k_, k_} : Sizes{tokens_, k_}, 1);
        weight_.matrix = coded_input(setup, "weight", "weight_", weight_type, {experts_, n_, k_}, 1, order);
        is_gated_ = options.flag("gated", setup.file("gate_weight") != nullptr);
        if (is_gated_)
            gate_.matrix = coded_input(setup, "gate_weight", "weight_", weight_type, {experts_, n_, k_}, 1, order);
        add_line_scales(setup, pair_rows);
        args_.limit = static_cast<float>(options.number("limit", 0));
        args_.gate_gain = static_cast<float>(options.number("gate_gain", 0));
        args_.up_offset = static_cast<float>(options.number("up_offset", 0));
        if (options.flag("bias", setup.file("bias") != nullptr || setup.file("gate_bias") != nullptr)) {
            const cw_dtype bias_type = options.dtype("bias_dtype", out);
            weight_.bias = &optional_input(setup, "bias", bias_type, {experts_, n_}, 0);
            if (is_gated_) gate_.bias = &optional_input(setup, "gate_bias", bias_type, {experts_, n_}, 0);
        }
        add_list(setup, combines_);

        const Sizes sizes = combines_ ? Sizes{tokens_, n_} : Sizes{tokens_, top_k_, n_};
        d_ = args_.accumulate != 0 ? &add(setup, "d", Role::updated, bulk_values(setup, "d", out, sizes))
                                   : &output(setup, "d", out, sizes);
        add_counter(setup);

        args_.a = a_.codes->tensor();
        args_.a_scale = tensor_of(a_scale_);
        args_.a_block_scales = tensor_of(a_.scales);
        std::tie(args_.weight, args_.bias, args_.weight_scale, args_.weight_block_scales, args_.weight_block_zeros) =
            weight_.tensors();
        std::tie(args_.gate_weight, args_.gate_bias, args_.gate_scale, args_.gate_block_scales,
                 args_.gate_block_zeros) = gate_.tensors();
        std::tie(args_.a_packing, args_.a_block_k) = std::tie(a_.packing, a_.block_k);
        std::tie(args_.weight_packing, args_.weight_block_k, args_.weight_block_n) =
            std::tie(weight_.matrix.packing, weight_.matrix.block_k, weight_.matrix.block_n);
        args_.d = d_->tensor();
        pass_list(args_);
        bind(args_);
    }

    // Only the experts that have a pair are read.
    [[nodiscard]] Work work() const override {
        std::vector<bool> is_busy(experts_);
        double pairs = 0;
        for (const int64_t entry : entries_) {
            if (entry < 0) continue;
            is_busy[expert_of(entry)] = true;
            ++pairs;
        }
        const double matrices = is_gated_ ? 2 : 1;
        const double idle = static_cast<double>(std::ranges::count(is_busy, false)) / std::max(experts_, 1);
        return {Problem::work().bytes - idle * matrices * static_cast<double>(weight_.matrix.byte_count()),
                2 * pairs * matrices * static_cast<double>(n_ * k_)};
    }

  private:
    // The weight, or the gate.
    struct Projection {
        CodedOperand matrix;
        const Operand* bias = nullptr;
        const Operand* scale = nullptr;

        [[nodiscard]] std::tuple<cw_tensor, cw_tensor, cw_tensor, cw_tensor, cw_tensor> tensors() const {
            return {tensor_of(matrix.codes), tensor_of(bias), tensor_of(scale), tensor_of(matrix.scales),
                    tensor_of(matrix.zeros)};
        }
    };

    void add_line_scales(Setup& setup, bool pair_rows) {
        const auto add_scales = [&](const std::string& name, const CodedOperand& of, const Sizes& sizes) {
            const double most = of.dtype() == CW_I8 && of.scales == nullptr ? 1.0 / 128 : 1;
            return &optional_input(setup, name, CW_F32, sizes, 1, most / 4, most);
        };
        if (setup.options.flag("a_scale", setup.file("a_scale") != nullptr))
            a_scale_ = add_scales("a_scale", a_, pair_rows ? Sizes{tokens_, top_k_} : Sizes{tokens_});
        const std::string kind = setup.options.choice(
            "weight_scale", {setup.file("weight_scale") != nullptr ? "columns" : "none", "none", "experts", "columns"});
        if (kind == "none") return;
        const Sizes sizes = {experts_, kind == "columns" ? n_ : 1};
        weight_.scale = add_scales("weight_scale", weight_.matrix, sizes);
        if (is_gated_) gate_.scale = add_scales("gate_scale", gate_.matrix, sizes);
    }

    [[nodiscard]] Bounded projected(const Projection& by, int64_t row, int64_t line) const {
        Bounded sum = coded_dot(handle(), a_, row, by.matrix, line);
        if (is_code(by.matrix.dtype())) {
            const bool by_columns = by.scale != nullptr && by.scale->values().sizes()[1] == n_;
            const double scale = value_of(a_scale_, row, 1) * value_of(by.scale, by_columns ? line : line / n_, 1);
            // The instance for any strides sums even int8 in f32.
            sum.error += a_.dtype() == CW_I8 && sum.error == 0
                             ? 0x1p-24 * std::sqrt(k_) * std::max(0.0, 0x1p14 * static_cast<double>(k_) - 0x1p24)
                             : 0;
            sum = times(sum, scale, rounding * std::abs(scale));
        }
        const double added = value_of(by.bias, line);
        return {sum.value + added, sum.error + rounding * (std::abs(sum.value) + std::abs(added))};
    }

    [[nodiscard]] Bounded term(int64_t pair, int64_t column) const {
        const int64_t entry = entries_[pair];
        const int64_t row = args_.a.rank == 3 ? pair : pair / top_k_;
        const int64_t line = expert_of(entry) * n_ + column;
        Bounded up = projected(weight_, row, line);
        Bounded given = is_gated_ ? projected(gate_, row, line) : up;
        if (args_.limit != 0 || args_.gate_gain != 0 || args_.up_offset != 0) {
            const double limit = args_.limit != 0 ? args_.limit : INFINITY,
                         gain = args_.gate_gain != 0 ? args_.gate_gain : 1;
            given = times({std::min(given.value, limit), given.error}, gain, rounding * std::abs(gain));
            up = times({std::clamp(up.value, -limit, limit) + args_.up_offset, up.error}, 1 / gain,
                       rounding / std::abs(gain));
        }
        Bounded result{activate(args_.activation, given.value),
                       activation_error(args_.activation, given.value, given.error)};
        if (is_gated_) result = times(result, up.value, up.error);
        if (is_gated_ && is_code(weight_.matrix.dtype()))
            result.error += activation_error(args_.activation, given.value, given.error) * up.error;
        const double scale = value_of(scales_, entry, 1);
        return times(result, scale, rounding * std::abs(scale));
    }

    // Each term may be rounded to d's type, and with atomics so may each partial sum. Nothing is known of a sum
    // whose parts leave that type's range.
    [[nodiscard]] std::optional<Bounded> combined(int64_t token, int64_t column) const {
        const cw_dtype dtype = args_.d.dtype;
        const double unit = dtype == CW_F32 ? 0x1p-24 : (dtype == CW_F16 ? 0x1p-11 : 0x1p-8);
        Bounded sum{args_.accumulate != 0 ? d_->values().at(token * n_ + column) : 0};
        double magnitude = std::abs(sum.value);
        for (int64_t pair = token * top_k_; pair < (token + 1) * top_k_; ++pair) {
            if (entries_[pair] < 0) continue;
            const Bounded next = term(pair, column);
            sum.add(next, unit);
            sum.error += range_of(dtype).least / 2;
            magnitude += std::abs(next.value);
            const double part = args_.allow_atomics != 0 ? magnitude : std::abs(next.value);
            if (part + sum.error > range_of(dtype).largest) return {};
        }
        sum.error += magnitude * (sum_error(top_k_) + (args_.allow_atomics != 0 ? top_k_ * unit : 0));
        return sum;
    }

    void reference() override {
        if (live_ < tokens_ || (!combines_ && std::ranges::count(entries_, -1) != 0)) d_->allow_unwritten();
        const auto cost = static_cast<double>(10 * k_ * (combines_ ? top_k_ : 1) * (is_gated_ ? 2 : 1));
        for (const int64_t index : sample(d_->values().count(), cost + 50)) {
            const int64_t row = index / n_;
            if (combines_ ? row >= live_ : entries_[row] < 0) {
                d_->expect(index, args_.accumulate != 0 ? d_->values().at(index) : NAN); // as it was
            } else if (const auto value = combines_ ? combined(row, index % n_) : term(row, index % n_)) {
                expect(d_, index, *value);
            } else {
                d_->allow_unwritten();
            }
        }
        for (const CodedOperand* matrix : {&a_, &weight_.matrix, &gate_.matrix}) matrix->forget();
        if (bad_count_ != nullptr) {
            bad_count_->expect(0, static_cast<double>(counted_before + (d_->values().count() != 0 ? bad_ : 0)));
        }
    }

    cw_moe_gemm_args args_;
    int64_t n_;
    int64_t k_;
    bool combines_;
    bool is_gated_;
    CodedOperand a_;
    const Operand* a_scale_ = nullptr;
    Projection weight_;
    Projection gate_;
    Operand* d_;
};

const bool registered = define<Product>("moe_gemm");

} // namespace
} // namespace problems::moe
