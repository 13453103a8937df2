// sddmm: c = alpha a b + beta c, at the entries of the sparse c. docs/sparse.md lists the keys.
#include <algorithm>

#include "problems/sparse/sparse_input.hpp"

namespace problems::sparse {
namespace {

class Sampling : public SparseInput {
  public:
    explicit Sampling(Setup& setup) : SparseInput(setup), args_(crosswave::make_args<cw_sddmm_args>()) {
        Options& options = setup.options;
        args_.alpha[0] = options.number("alpha", 1);
        args_.alpha[1] = options.number("alpha_imaginary", 0);
        args_.beta[0] = options.number("beta", 0);
        args_.beta[1] = options.number("beta_imaginary", 0);
        args_.compute_type = options.dtype("compute", CW_NONE);
        const cw_dtype dtype = options.dtype("dtype", type_of_files(setup, {"a", "b", "c"}));
        const bool batched =
            options.has("batch") || (setup.file("a") != nullptr && setup.file("a")->sizes().size() == 3);
        batches_ = batched ? setup.size("batch", 1, {{"a", -3}}) : 1;
        n_ = setup.size("n", 32, {{"a", -1}, {"b", -2}});
        const auto size_in_file = [&](const std::string& name, size_t from_the_end) {
            const Array* file = setup.file(name);
            return file != nullptr && file->sizes().size() >= 2 ? file->sizes()[file->sizes().size() - from_the_end]
                                                                : 1000;
        };
        args_.c = add_matrix(setup, dtype, size_in_file("a", 2), size_in_file("b", 1), batches_, "c", Role::updated);
        const int64_t m = args_.c.row_count, k = args_.c.column_count;
        const cw_dtype dense_type = options.dtype("dense_dtype", dtype);
        require_room(setup, static_cast<double>(m + k) * static_cast<double>(n_) * static_cast<double>(batches_),
                     3.0 * static_cast<double>(cw_dtype_size(dense_type)), "dense elements");
        a_ = &input(setup, "a", dense_type, batched ? Sizes{batches_, m, n_} : Sizes{m, n_});
        const bool b_has_batches = batched && !options.flag("share_b");
        b_ = &add(setup, "b", Role::input,
                  values(setup, "b", options.dtype("b_dtype", dense_type),
                         b_has_batches ? Sizes{batches_, n_, k} : Sizes{n_, k}),
                  b_has_batches ? Sizes{0, 2, 1} : Sizes{1, 0});
        args_.a = a_->tensor();
        args_.b = b_->tensor();
        args_.bad_count = counter();
        bind(args_);
    }

    [[nodiscard]] Work work() const override {
        const double terms = static_cast<double>(pattern().entries()) * static_cast<double>(n_ * batches_);
        return {Problem::work().bytes, (is_complex(args_.c.values.dtype) ? 8 : 2) * terms};
    }

  private:
    [[nodiscard]] bool sums_in_doubles() const {
        const cw_dtype types[] = {args_.compute_type, args_.a.dtype, args_.b.dtype, args_.c.values.dtype};
        return std::ranges::any_of(types, [](cw_dtype type) { return type == CW_F64 || type == CW_C128; });
    }

    void reference() override {
        expect_bad_count(true);
        Operand& c = values_operand();
        const std::complex<double> alpha(args_.alpha[0], args_.alpha[1]), beta(args_.beta[0], args_.beta[1]);
        const bool complex = is_complex(args_.c.values.dtype);
        const int64_t m = args_.c.row_count, k = args_.c.column_count, entries = c.values().sizes().back();
        const int64_t summed = c.values().sizes().size() == 2 ? 1 : batches_;
        const auto terms = static_cast<double>(n_ * summed);
        // Padding with zeros is an ordinary entry here, so the indices are read as they are stored.
        const Array &rows = operand("c_rows").values(), &columns = operand("c_columns").values();
        for (const int64_t index : sample(c.values().count(), 100 * (terms + 2))) {
            const int64_t batch = index / entries, entry = index % entries,
                          stored = columns.count() > entries ? index : entry;
            const bool is_listed = entry < pattern(batch).entries();
            const int64_t row = args_.c.format == CW_SPARSE_COO ? rows.integer_at(stored)
                                : is_listed                     ? pattern(batch).rows[entry]
                                                                : -1;
            const int64_t column = columns.integer_at(stored);
            const bool counts = row >= 0 && row < m && column >= 0 && column < k && alpha != 0.0;
            Precise sum = 0;
            long double magnitude = 0;
            for (int64_t term = batch * n_; term < (batch + summed) * n_ && counts; ++term) {
                const Precise left = a_->values().complex_at((term / n_ * m + row) * n_ + term % n_);
                const Precise right = b_->values().complex_at((args_.b.rank == 3 ? term : term % n_) * k + column);
                sum += times(left, right, complex);
                magnitude += size_of(left) * size_of(right);
            }
            const std::complex<double> before = beta != 0.0 ? c.values().complex_at(index) : 0;
            magnitude = size_of(alpha) * magnitude + size_of(beta) * size_of(before);
            const double error =
                static_cast<double>((sums_in_doubles() ? 0x1p-53 : 0x1p-24) * (2 * std::sqrt(terms) + 6) * magnitude) +
                2 * terms * (sums_in_doubles() ? 0x1p-1022 : 0x1p-126);
            c.expect(index, std::complex<double>(times(alpha, sum, complex) + times(beta, before, complex)), error);
        }
    }

    cw_sddmm_args args_;
    int64_t batches_;
    int64_t n_;
    const Operand* a_;
    const Operand* b_;
};

const bool registered = define<Sampling>("sddmm");

} // namespace
} // namespace problems::sparse
