// spmv: y = alpha op(a) x + beta y, and spmm: c = alpha op(a) b + beta c. docs/sparse.md lists the keys.
#include <algorithm>

#include "problems/sparse/sparse_input.hpp"

namespace problems::sparse {
namespace {

template <class Args>
class Product : public SparseInput {
  public:
    explicit Product(Setup& setup) : SparseInput(setup), args_(crosswave::make_args<Args>()) {
        Options& options = setup.options;
        const std::string in = vectors ? "x" : "b";
        const std::string out = vectors ? "y" : "c";
        if (vectors) flatten_files(setup);
        const bool planned = options.flag("plan");
        const bool ordered = options.flag("order");
        if (planned || ordered) setup.shapes_only = false; // those are made from the matrix itself
        args_.transpose = options.flag("transpose") ? 1 : 0;
        args_.alpha[0] = options.number("alpha", 1);
        args_.alpha[1] = options.number("alpha_imaginary", 0);
        args_.beta[0] = options.number("beta", setup.file(out) != nullptr ? 1 : 0);
        args_.beta[1] = options.number("beta_imaginary", 0);
        args_.compute_type = options.dtype("compute", CW_NONE);
        args_.allow_atomics = options.flag("atomics") ? 1 : 0;
        args_.trusted = options.flag("trusted") ? 1 : 0;
        const cw_dtype dtype = options.dtype("dtype", type_of_files(setup, {"a", in, out}));
        cw_dtype dense_type = dtype;
        if (!is_complex(dtype) && is_complex(type_of_files(setup, {in, out})))
            dense_type = dtype == CW_F64 ? CW_C128 : CW_C64;
        dense_type = options.dtype("dense_dtype", dense_type);

        const bool batched = !vectors && (options.has("batch") || rank_of(setup, in) == 3);
        batches_ = batched ? setup.size("batch", 1, {{in, -3}}) : 1;
        n_ = vectors ? 1 : setup.size("n", 32, {{in, -1}, {out, -1}});
        const int64_t inner_default = size_in_file(setup, in);
        const int64_t outer_default = size_in_file(setup, out);
        args_.a = args_.transpose != 0 ? add_matrix(setup, dtype, inner_default, outer_default, batches_)
                                       : add_matrix(setup, dtype, outer_default, inner_default, batches_);
        m_ = args_.transpose != 0 ? args_.a.column_count : args_.a.row_count;
        k_ = args_.transpose != 0 ? args_.a.row_count : args_.a.column_count;
        require_room(setup, static_cast<double>(m_ + k_) * static_cast<double>(n_) * static_cast<double>(batches_),
                     3.0 * static_cast<double>(cw_dtype_size(dense_type)), "dense elements");

        const auto sizes = [&](int64_t rows, bool has_batches) {
            if (vectors) return Sizes{rows};
            return has_batches ? Sizes{batches_, rows, n_} : Sizes{rows, n_};
        };
        b_ = &input(setup, in, dense_type, sizes(k_, batched && !options.flag("share_b")));
        const cw_dtype out_type = options.dtype("out_dtype", dense_type);
        if (beta() == 0.0) {
            c_ = &output(setup, out, out_type, sizes(m_, batched));
        } else if (has_files() && setup.file(out) == nullptr) {
            c_ = &add(setup, out, Role::updated, Array(out_type, sizes(m_, batched)));
        } else {
            c_ = &add(setup, out, Role::updated, values(setup, out, out_type, sizes(m_, batched)));
        }
        if constexpr (vectors) {
            args_.x = b_->tensor();
            args_.y = c_->tensor();
        } else {
            args_.b = b_->tensor();
            args_.c = c_->tensor();
        }
        args_.bad_count = counter();
        if (planned) {
            crosswave::check(cw_sparse_plan_create(handle(), &args_.a, args_.transpose, &args_.plan, nullptr));
            plan_.reset(args_.plan, [device = handle()](cw_sparse_plan plan) { cw_sparse_plan_destroy(device, plan); });
        }
        if (ordered) make_order(options.dtype("order_dtype", CW_I32));
        bind(args_);
    }

    [[nodiscard]] Work work() const override {
        const double terms = static_cast<double>(pattern().entries()) * static_cast<double>(n_ * batches_);
        return {Problem::work().bytes, (is_complex(c_->values().dtype()) ? 8 : 2) * terms};
    }

  private:
    static constexpr bool vectors = std::is_same_v<Args, cw_spmv_args>;

    struct Sum {
        Precise value = 0;
        long double magnitude = 0; // of the terms
        double terms = 0;
    };

    void make_order(cw_dtype dtype) {
        auto ordering = crosswave::make_args<cw_sparse_order_args>();
        ordering.a = args_.a;
        ordering.transpose = args_.transpose;
        ordering.order = order_view(args_.a, args_.transpose != 0, dtype, nullptr);
        order_ = std::make_unique<crosswave::Buffer>(handle(), ordering.order.sizes[0] * cw_dtype_size(dtype));
        ordering.order.data = order_->data();
        const size_t bytes = crosswave::workspace_size(handle(), ordering);
        const crosswave::Buffer workspace(handle(), bytes);
        crosswave::run(handle(), ordering, workspace.data(), bytes, nullptr);
        crosswave::check(cw_stream_synchronize(handle(), nullptr));
        args_.order = ordering.order;
    }

    // Matrix Market has no vectors, only matrices of one column or row.
    static void flatten_files(Setup& setup) {
        for (auto& [name, file] : setup.files) {
            const Sizes& sizes = file.sizes();
            if ((name == "x" || name == "y") && sizes.size() == 2 && (sizes[0] == 1 || sizes[1] == 1))
                file.reshape({file.count()});
        }
    }

    static size_t rank_of(const Setup& setup, const std::string& name) {
        return setup.file(name) != nullptr ? setup.file(name)->sizes().size() : 0;
    }

    static int64_t size_in_file(const Setup& setup, const std::string& name) {
        const size_t from_the_end = vectors ? 1 : 2;
        const size_t rank = rank_of(setup, name);
        return rank >= from_the_end ? setup.file(name)->sizes()[rank - from_the_end] : 1000;
    }

    [[nodiscard]] std::complex<double> alpha() const { return {args_.alpha[0], args_.alpha[1]}; }
    [[nodiscard]] std::complex<double> beta() const { return {args_.beta[0], args_.beta[1]}; }

    [[nodiscard]] bool sums_in_doubles() const {
        const cw_dtype types[] = {args_.compute_type, args_.a.values.dtype, b_->values().dtype(), c_->values().dtype()};
        return std::ranges::any_of(types, [](cw_dtype type) { return type == CW_F64 || type == CW_C128; });
    }

    // For each of these rows of op(a) b, its n sums.
    [[nodiscard]] std::vector<Sum> sums_of(const std::vector<int64_t>& rows, int64_t batch) const {
        std::vector<Sum> sums(rows.size() * n_);
        std::vector<int64_t> places(m_, -1);
        for (int64_t place = 0; place < std::ssize(rows); ++place) places[rows[place]] = place;
        const Pattern& stored = pattern(batch);
        const std::vector<int64_t>& outer = args_.transpose != 0 ? stored.columns : stored.rows;
        const std::vector<int64_t>& inner = args_.transpose != 0 ? stored.rows : stored.columns;
        const int64_t first = b_->values().sizes().size() == 3 ? batch * k_ * n_ : 0;
        const bool complex = is_complex(c_->values().dtype());
        for (int64_t entry = 0; entry < stored.entries() && alpha() != 0.0; ++entry) {
            if (outer[entry] < 0 || outer[entry] >= m_ || places[outer[entry]] < 0 || !in_range(entry, batch)) continue;
            const std::complex<double> factor = value(entry, batch);
            for (int64_t column = 0; column < n_; ++column) {
                const std::complex<double> other = b_->values().complex_at(first + inner[entry] * n_ + column);
                Sum& sum = sums[places[outer[entry]] * n_ + column];
                sum.value += times(factor, other, complex);
                sum.magnitude += size_of(factor) * size_of(other);
                ++sum.terms;
            }
        }
        return sums;
    }

    void reference() override {
        expect_bad_count(alpha() != 0.0 && k_ > 0 && c_->values().count() > 0);
        const bool complex = is_complex(c_->values().dtype());
        const double rounding = sums_in_doubles() ? 0x1p-53 : 0x1p-24;
        const double least_normal = sums_in_doubles() ? 0x1p-1022 : 0x1p-126; // atomics flush what is smaller
        const double mean_row = static_cast<double>(pattern().entries()) / std::max(static_cast<double>(m_), 1.0);
        for (int64_t batch = 0; batch < batches_ && n_ > 0; ++batch) {
            const std::vector<int64_t> rows = sample(m_, 100 * (mean_row + 2) * static_cast<double>(n_ * batches_));
            const std::vector<Sum> sums = sums_of(rows, batch);
            for (int64_t place = 0; place < std::ssize(sums); ++place) {
                const Sum& sum = sums[place];
                const int64_t index = (batch * m_ + rows[place / n_]) * n_ + place % n_;
                const std::complex<double> before = beta() != 0.0 ? c_->values().complex_at(index) : 0;
                const Precise result = times(alpha(), sum.value, complex) + times(beta(), before, complex);
                // Roundings to nearest add up like a random walk.
                const long double magnitude = size_of(alpha()) * sum.magnitude + size_of(beta()) * size_of(before);
                const double error = static_cast<double>(rounding * (2 * std::sqrt(sum.terms) + 6) * magnitude) +
                                     2 * sum.terms * least_normal;
                c_->expect(index, std::complex<double>(result), error);
            }
        }
    }

    Args args_;
    int64_t batches_;
    int64_t m_;
    int64_t k_;
    int64_t n_;
    const Operand* b_;
    Operand* c_;
    std::shared_ptr<cw_sparse_plan_state> plan_;
    std::unique_ptr<crosswave::Buffer> order_;
};

const bool registered = define<Product<cw_spmv_args>>("spmv") && define<Product<cw_spmm_args>>("spmm");

} // namespace
} // namespace problems::sparse
