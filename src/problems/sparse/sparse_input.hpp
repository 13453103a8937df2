// The base of problems that read a sparse matrix `a`, from a file or generated. On the device it is the operands
// a_values, a_rows and a_columns.
#pragma once

#include "crosswave/sparse.h"
#include "problems/sparse/patterns.hpp"

namespace problems::sparse {

// The type for values that come from these files: double unless one of them is narrower, complex if one of them is.
// f32 if there is none.
cw_dtype type_of_files(const Setup& setup, const std::vector<std::string>& operands);

cw_sparse_format format_from(Options& options, const std::string& key);

// A counter does not start at 0, as a call only adds to it.
constexpr int64_t counted_before = 5;
Array starting_count();

// Wider than a double, so that the reference's own rounding does not count against f64 results.
using Precise = std::complex<long double>;

// Real factors stay real: the zero of their imaginary part would turn an infinity into NaN.
inline Precise times(Precise first, Precise second, bool complex) {
    if (!complex) return first.real() * second.real();
    return {first.real() * second.real() - first.imag() * second.imag(),
            first.real() * second.imag() + first.imag() * second.real()};
}

inline long double size_of(Precise value) { return std::abs(value.real()) + std::abs(value.imag()); }

// op(a)'s order, in memory of its own.
cw_tensor order_view(const cw_sparse_matrix& a, bool transposed, cw_dtype dtype, void* data);

class SparseInput : public Problem {
  protected:
    using Problem::Problem;

    // `rows` and `columns` are the sizes if no file or key gives them. With more than one batch, the key `batched` says
    // which arrays have a batch axis.
    cw_sparse_matrix add_matrix(Setup& setup, cw_dtype dtype, int64_t rows, int64_t columns, int64_t batches = 1,
                                const std::string& name = "a", Role values_role = Role::input);

    // The entries before the padding, as they are stored. Some may be out of range.
    [[nodiscard]] const Pattern& pattern(int64_t batch = 0) const { return patterns_[batch % std::ssize(patterns_)]; }
    [[nodiscard]] std::complex<double> value(int64_t entry, int64_t batch = 0) const;
    [[nodiscard]] bool in_range(int64_t entry, int64_t batch = 0) const;

    [[nodiscard]] Operand& values_operand() const { return *values_; }

    // Absent unless the key `bad_count` is set.
    [[nodiscard]] cw_tensor counter() const { return tensor_of(bad_count_); }
    // At (m, k), COO has padding only if the value is 0, unless that is an output.
    void expect_bad_count(bool is_read);

  private:
    std::vector<Pattern> patterns_;
    Operand* values_ = nullptr;
    Operand* bad_count_ = nullptr;
};

} // namespace problems::sparse
