// The experts' weight gradient over a sorted list. docs/moe.md lists the keys.
#include "problems/bounded.hpp"
#include "problems/dot.hpp"
#include "problems/moe/listed.hpp"

namespace problems::moe {
namespace {

class WeightGradient : public ListedProblem {
  public:
    explicit WeightGradient(Setup& setup)
        : ListedProblem(setup), args_(crosswave::make_args<cw_moe_weight_gradient_args>()) {
        Options& options = setup.options;
        const auto has_slots = [&](const char* name, const char* key, bool usual) {
            return options.flag(key, setup.file(name) != nullptr ? setup.file(name)->sizes().size() == 3 : usual);
        };
        const bool pair_rows = has_slots("a", "pair_rows", false),
                   pair_gradients = has_slots("dd", "pair_gradients", true);
        std::vector<Setup::Axis> slot_axes;
        if (pair_rows) slot_axes.push_back({"a", 1});
        if (pair_gradients) slot_axes.push_back({"dd", 1});
        tokens_ = setup.size("tokens", 32, {{"a", 0}, {"dd", 0}});
        top_k_ = small_size(setup, "top_k", 2, slot_axes);
        experts_ = small_size(setup, "experts", 4);
        n_ = setup.size("n", 128, {{"dd", -1}});
        k_ = setup.size("k", 128, {{"a", -1}});
        tile_size_ = small_size(setup, "tile_size", 32);
        const cw_dtype dtype = setup.float_type(CW_BF16, {"a", "dd"});

        const auto rows = [&](const std::string& name, bool of_pairs, int64_t columns) {
            const Sizes sizes = of_pairs ? Sizes{tokens_, top_k_, columns} : Sizes{tokens_, columns};
            return &add(setup, name, Role::input, bulk_values(setup, name, dtype, sizes));
        };
        a_ = rows("a", pair_rows, k_);
        dd_ = rows("dd", pair_gradients, n_);
        add_list(setup, !pair_gradients);
        const Sizes order = options.choice("layout", {"nk", "kn"}) == "nk" ? Sizes{0, 1, 2} : Sizes{0, 2, 1};
        dweight_ =
            &add(setup, "dweight", Role::output, Array(options.dtype("out_dtype", dtype), {experts_, n_, k_}), order);
        add_counter(setup);

        args_.a = a_->tensor();
        args_.dd = dd_->tensor();
        args_.dweight = dweight_->tensor();
        pass_list(args_);
        bind(args_);
    }

    [[nodiscard]] Work work() const override {
        const auto pairs = static_cast<double>(std::ssize(entries_) - std::ranges::count(entries_, -1));
        return {Problem::work().bytes, 2 * pairs * static_cast<double>(n_ * k_)};
    }

  private:
    [[nodiscard]] int64_t descents() const {
        const int64_t length = std::min(
            {count_->values().integer_at(0), ids_->values().count(), expert_ids_->values().count() * tile_size_});
        int64_t count = 0;
        for (int64_t entry = tile_size_; entry < length; entry += tile_size_) {
            const int64_t before = expert_of(entry - 1), expert = expert_of(entry);
            count += expert >= 0 && expert < before && before < experts_ ? 1 : 0;
        }
        return count;
    }

    // An f32 product, rounded to the operands' type.
    [[nodiscard]] double scaled_gradient(int64_t pair, int64_t row) const {
        const auto gradient =
            static_cast<float>(dd_->values().at((args_.dd.rank == 3 ? pair : pair / top_k_) * n_ + row));
        rounded_.set(0, gradient * static_cast<float>(value_of(scales_, entries_[pair], 1)));
        return rounded_.at(0);
    }

    void reference() override {
        const int64_t count = dweight_->values().count(), disorder = descents();
        if (bad_count_ != nullptr)
            bad_count_->expect(0, static_cast<double>(counted_before + (count != 0 ? bad_ + disorder : 0)));
        if (disorder != 0) return dweight_->allow_unwritten();

        std::vector<std::vector<int64_t>> pairs_of(experts_);
        for (int64_t pair = 0; pair < std::ssize(entries_); ++pair) {
            if (entries_[pair] >= 0) pairs_of[expert_of(entries_[pair])].push_back(pair);
        }
        rounded_ = Array(args_.a.dtype, {1});
        const double smallest = smallest_kept(handle(), args_.a.dtype);
        for (const int64_t index :
             sample(count, 50 + 40.0 * static_cast<double>(entries_.size()) / std::max(experts_, 1))) {
            const std::vector<int64_t>& pairs = pairs_of[index / (n_ * k_)];
            Dot dot;
            for (const int64_t pair : pairs) {
                const int64_t row = args_.a.rank == 3 ? pair : pair / top_k_;
                dot.add(scaled_gradient(pair, index / k_ % n_), a_->values().at(row * k_ + index % k_), smallest);
            }
            dweight_->expect(index, dot.sum, dot.error(std::ssize(pairs)));
        }
    }

    cw_moe_weight_gradient_args args_;
    int64_t n_;
    int64_t k_;
    const Operand* a_;
    const Operand* dd_;
    Operand* dweight_;
    mutable Array rounded_;
};

const bool registered = define<WeightGradient>("moe_weight_gradient");

} // namespace
} // namespace problems::moe
