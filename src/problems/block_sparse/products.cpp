// bsr_mm and scatter_mm. In row-major order a matrix is also a stack of its row panels, so one reference serves both.
// docs/block_sparse.md lists the keys.
#include "problems/activation.hpp"
#include "problems/block_sparse/pattern.hpp"
#include "problems/dot.hpp"

namespace problems::block_sparse {
namespace {

class BlockProduct : public Problem {
  public:
    [[nodiscard]] Work work() const override {
        double terms = 0;
        for (int64_t batch = 0; batch < element_count(batch_); ++batch) {
            for (int64_t row = 0; row < rows_; ++row) terms += static_cast<double>(terms_of(batch, row).size());
        }
        return {Problem::work().bytes, 2 * terms * static_cast<double>(height_ * depth_ * n_)};
    }

  protected:
    using Problem::Problem;

    // The sizes are those after the batch axes.
    void add_matrices(Setup& setup, const std::string& a, const Sizes& b_sizes, const Sizes& d_sizes) {
        Options& options = setup.options;
        const cw_dtype dtype = setup.float_type(CW_BF16, {a, "b"});
        const cw_dtype out = options.dtype("out_dtype", dtype);
        alpha_ = static_cast<float>(options.number("alpha", 1));
        beta_ = static_cast<float>(options.number("beta", setup.file("c") != nullptr ? 1 : 0));
        activation_ = activation_from(options);
        const Sizes batch = options.integers("batch");
        a_batch_ = batch_of(setup, a, 3, {});
        b_batch_ = batch_of(setup, "b", static_cast<int>(b_sizes.size()), batch);
        batch_ = broadcast({batch, a_batch_, b_batch_, pattern_->batch()});

        a_ = &input(setup, a, dtype, joined(a_batch_, {a_blocks_, height_, depth_}));
        b_ = &input(setup, "b", dtype, joined(b_batch_, b_sizes));
        const Sizes sizes = joined(batch_, d_sizes);
        if (options.flag("in_place")) {
            c_ = d_ = &add(setup, "d", Role::updated, values(setup, "d", out, sizes));
        } else {
            const Sizes c_sizes =
                setup.file("c") != nullptr ? setup.file("c")->sizes() : options.integers("c.sizes", sizes);
            if (beta_ != 0) c_ = &optional_input(setup, "c", options.dtype("c_dtype", out), c_sizes, 0);
            d_ = &output(setup, "d", out, sizes);
        }
        if (options.flag("bad_count")) bad_count_ = &add(setup, "bad_count", Role::updated, starting_count());
    }

    template <class Args>
    void bind_with_outputs(Args args) {
        args.b = b_->tensor();
        args.c = tensor_of(c_);
        args.d = d_->tensor();
        args.bad_count = tensor_of(bad_count_);
        args.alpha = alpha_;
        args.beta = beta_;
        args.activation = activation_;
        bind(args);
    }

    int64_t rows_ = 0;
    int64_t a_blocks_ = 0;
    int64_t b_blocks_ = 0;
    int64_t height_ = 0;
    int64_t depth_ = 0;
    int64_t n_ = 0;
    std::optional<Pattern> pattern_;
    const Operand* a_ = nullptr;

  private:
    [[nodiscard]] const std::vector<Pattern::Term>& terms_of(int64_t batch, int64_t row) const {
        return pattern_->row(serving(pattern_->batch(), batch_, batch), row).terms;
    }

    void reference() override {
        if (bad_count_ != nullptr) {
            const int64_t bad = alpha_ != 0 && d_->values().count() != 0 ? pattern_->bad() : 0;
            bad_count_->expect(0, bad_count_->values().at(0) + static_cast<double>(bad));
        }
        const std::vector<float> a = a_->values().floats();
        const std::vector<float> b = b_->values().floats();
        const double smallest = smallest_kept(handle(), a_->values().dtype());
        const int64_t mean_depth = pattern_->terms() * depth_ / std::max<int64_t>(rows_, 1);

        // Reads down a column of b miss the host's caches.
        for (const int64_t index : sample(d_->values().count(), static_cast<double>(8 * mean_depth + 50))) {
            const int64_t panel = index / n_ / height_;
            const int64_t batch = panel / rows_;
            const int64_t first_a = serving(a_batch_, batch_, batch) * a_blocks_ * height_ + index / n_ % height_;
            const int64_t first_b = serving(b_batch_, batch_, batch) * b_blocks_;
            Dot dot;
            int64_t length = 0;
            for (const Pattern::Term& term : terms_of(batch, panel % rows_)) {
                for (int64_t k = 0; k < depth_ && alpha_ != 0; ++k, ++length) {
                    const double left = a[(first_a + term.a * height_) * depth_ + k];
                    const double right = b[((first_b + term.b) * depth_ + k) * n_ + index % n_];
                    dot.add(left, right, smallest);
                }
            }
            const double c =
                beta_ != 0 ? beta_ * c_->values().at(serving(c_->values().sizes(), d_->values().sizes(), index)) : 0;
            const double value = alpha_ * dot.sum + c;
            const double error =
                std::abs(alpha_) * dot.error(length) + 0x1p-22 * (std::abs(alpha_ * dot.sum) + std::abs(c));
            d_->expect(index, activate(activation_, value), activation_error(activation_, value, error));
        }
    }

    float alpha_ = 1;
    float beta_ = 0;
    cw_activation activation_ = CW_ACTIVATION_NONE;
    Sizes batch_;
    Sizes a_batch_;
    Sizes b_batch_;
    const Operand* b_ = nullptr;
    const Operand* c_ = nullptr;
    Operand* d_ = nullptr;
    Operand* bad_count_ = nullptr;
};

class BsrMm : public BlockProduct {
  public:
    explicit BsrMm(Setup& setup) : BlockProduct(setup) {
        std::tie(height_, depth_) = block_size(setup, "values");
        rows_ = blocks_along(setup, "m", height_, rows_in_file(setup, "rows"));
        b_blocks_ = blocks_along(setup, "k", depth_, 4, {{"b", -2}});
        n_ = setup.size("n", 64, {{"b", -1}});
        PatternArrays arrays = make_pattern(setup, random(), "rows", "columns", rows_, b_blocks_);
        const Operand& rows = add(setup, "rows", Role::input, std::move(arrays.offsets));
        const Operand& columns = add(setup, "columns", Role::input, std::move(arrays.indices));
        a_blocks_ = pattern_.emplace(setup, rows, columns, b_blocks_).terms();
        add_matrices(setup, "values", {b_blocks_ * depth_, n_}, {rows_ * height_, n_});

        auto args = crosswave::make_args<cw_bsr_mm_args>();
        args.a = {rows_ * height_, b_blocks_ * depth_, setup.size("longest_row", 0),
                  a_->tensor(),    rows.tensor(),      columns.tensor()};
        bind_with_outputs(args);
    }
};

class ScatterMm : public BlockProduct {
  public:
    explicit ScatterMm(Setup& setup) : BlockProduct(setup) {
        height_ = setup.size("m", 16, {{"a", -2}});
        depth_ = setup.size("k", 16, {{"a", -1}, {"b", -2}});
        n_ = setup.size("n", 64, {{"b", -1}});
        a_blocks_ = setup.size("a_blocks", 4, {{"a", -3}});
        b_blocks_ = setup.size("b_blocks", 4, {{"b", -3}});
        rows_ = setup.size("d_blocks", rows_in_file(setup, "offsets"));
        PatternArrays arrays = make_pattern(setup, random(), "offsets", "pairs", rows_, b_blocks_, a_blocks_);
        const Operand& offsets = add(setup, "offsets", Role::input, std::move(arrays.offsets));
        const Operand& pairs = add(setup, "pairs", Role::input, std::move(arrays.indices));
        pattern_.emplace(setup, offsets, pairs, b_blocks_, a_blocks_);
        add_matrices(setup, "a", {b_blocks_, depth_, n_}, {rows_, height_, n_});

        auto args = crosswave::make_args<cw_scatter_mm_args>();
        args.a = a_->tensor();
        args.offsets = offsets.tensor();
        args.pairs = pairs.tensor();
        args.longest_sum = setup.size("longest_sum", 0);
        bind_with_outputs(args);
    }
};

const bool registered = define<BsrMm>("bsr_mm") && define<ScatterMm>("scatter_mm");

} // namespace
} // namespace problems::block_sparse
