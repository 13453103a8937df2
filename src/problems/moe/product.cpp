// The grouped product over a sorted list, which is random or comes from files. docs/moe.md lists the keys.
#include <optional>
#include <unordered_map>

#include "problems/activation.hpp"
#include "problems/bounded.hpp"
#include "problems/dot.hpp"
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
        k_ = setup.size("k", 128, {{"a", -1}, {"weight", 2}});
        tile_size_ = small_size(setup, "tile_size", 32);
        args_.activation = activation_from(options);
        args_.accumulate = options.flag("accumulate") ? 1 : 0;
        args_.allow_atomics = options.flag("atomics") ? 1 : 0;
        combines_ = options.flag("combine", args_.accumulate != 0);
        const cw_dtype dtype = setup.float_type(CW_BF16, {"a", "weight"});
        const cw_dtype out = options.dtype("out_dtype", dtype);

        const auto bulk_input = [&](const std::string& name, const Sizes& sizes, const Sizes& order) {
            return &add(setup, name, Role::input, bulk_values(setup, name, dtype, sizes), order);
        };
        const Sizes order = options.choice("layout", {"nk", "kn"}) == "nk" ? Sizes{0, 1, 2} : Sizes{0, 2, 1};
        a_ = bulk_input("a", pair_rows ? Sizes{tokens_, top_k_, k_} : Sizes{tokens_, k_}, {});
        weight_ = bulk_input("weight", {experts_, n_, k_}, order);
        if (options.flag("gated", setup.file("gate_weight") != nullptr)) {
            gate_ = bulk_input("gate_weight", {experts_, n_, k_}, order);
        }
        if (options.flag("bias", setup.file("bias") != nullptr || setup.file("gate_bias") != nullptr)) {
            const cw_dtype bias_type = options.dtype("bias_dtype", out);
            bias_ = &optional_input(setup, "bias", bias_type, {experts_, n_}, 0);
            if (gate_ != nullptr) gate_bias_ = &optional_input(setup, "gate_bias", bias_type, {experts_, n_}, 0);
        }
        add_list(setup, combines_);

        const Sizes sizes = combines_ ? Sizes{tokens_, n_} : Sizes{tokens_, top_k_, n_};
        d_ = args_.accumulate != 0 ? &add(setup, "d", Role::updated, bulk_values(setup, "d", out, sizes))
                                   : &output(setup, "d", out, sizes);
        add_counter(setup);

        args_.a = a_->tensor();
        args_.weight = weight_->tensor();
        args_.gate_weight = tensor_of(gate_);
        args_.bias = tensor_of(bias_);
        args_.gate_bias = tensor_of(gate_bias_);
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
        const double elements = static_cast<double>(n_ * k_) * (gate_ != nullptr ? 2 : 1);
        const auto idle = static_cast<double>(std::ranges::count(is_busy, false));
        return {Problem::work().bytes - idle * elements * static_cast<double>(weight_->values().element_bytes()),
                2 * pairs * elements};
    }

  private:
    // Decoded on first use: a whole reference reads each line many times, and a sample reads few of them.
    [[nodiscard]] const float* line_of(const Operand& operand, int64_t line) const {
        std::vector<float>& values = decoded_[&operand][line];
        while (std::ssize(values) < k_) values.push_back(operand.values().at(line * k_ + std::ssize(values)));
        return values.data();
    }

    [[nodiscard]] Bounded projection(const Operand& weight, const Operand* bias, int64_t row, int64_t line) const {
        const Dot dot = Dot::of(line_of(*a_, row), line_of(weight, line), k_, smallest_kept(handle(), args_.a.dtype));
        const double added = value_of(bias, line);
        return {dot.sum + added, dot.error(k_) + rounding * (std::abs(dot.sum) + std::abs(added))};
    }

    [[nodiscard]] Bounded term(int64_t pair, int64_t column) const {
        const int64_t entry = entries_[pair];
        const int64_t row = args_.a.rank == 3 ? pair : pair / top_k_;
        const int64_t line = expert_of(entry) * n_ + column;
        const Bounded up = projection(*weight_, bias_, row, line);
        const Bounded given = gate_ != nullptr ? projection(*gate_, gate_bias_, row, line) : up;
        Bounded result{activate(args_.activation, given.value),
                       activation_error(args_.activation, given.value, given.error)};
        if (gate_ != nullptr) result = times(result, up.value, up.error);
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
        const auto cost = static_cast<double>(10 * k_ * (combines_ ? top_k_ : 1) * (gate_ != nullptr ? 2 : 1));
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
        decoded_.clear();
        if (bad_count_ != nullptr) {
            bad_count_->expect(0, static_cast<double>(counted_before + (d_->values().count() != 0 ? bad_ : 0)));
        }
    }

    cw_moe_gemm_args args_;
    int64_t n_;
    int64_t k_;
    bool combines_;
    const Operand* a_;
    const Operand* weight_;
    const Operand* gate_ = nullptr;
    const Operand* bias_ = nullptr;
    const Operand* gate_bias_ = nullptr;
    Operand* d_;
    mutable std::map<const Operand*, std::unordered_map<int64_t, std::vector<float>>> decoded_;
};

const bool registered = define<Product>("moe_gemm");

} // namespace
} // namespace problems::moe
