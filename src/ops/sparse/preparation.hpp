// Brings a caller's matrix into the form that a kernel needs, in the workspace, with only the steps that it takes:
// find where COO's padding begins, expand CSR's offsets, sort. Expanding or sorting counts all the bad data, and takes
// the counter from the matrix. Otherwise what lies before the padding is left to the kernel.
#pragma once

#include "dispatch/workspace.hpp"
#include "ops/sparse/problem.hpp"

namespace cw::sparse {

enum class Form : uint8_t {
    coordinates,         // COO in any order
    rows,                // CSR, or COO in row order
    ordered_coordinates, // COO in row order
    sorted_coordinates   // COO in row order, and each row in column order
};

struct Prepared {
    Matrix matrix;     // op(A)
    Indices positions; // of its entries in A; the data is null if they have not moved
};

class Preparation {
  public:
    // With an `order` it gathers the values in place of sorting, and the form must be `rows`.
    Preparation(const Matrix& a, bool transposed, Form form, WorkspaceLayout& layout, const Indices& order = {});

    // op(A) as it will be, but for its pointers.
    [[nodiscard]] const Matrix& outline() const { return outline_; }
    [[nodiscard]] double cost(const Device& device) const;
    [[nodiscard]] Prepared run(const Queue& queue, void* workspace) const;

  private:
    [[nodiscard]] Prepared sort(const Queue& queue, const Matrix& unsorted, void* workspace) const;

    Matrix a_;
    Matrix outline_;
    Indices order_;
    bool transposed_;
    bool expands_;
    bool sorts_;
    bool sorts_columns_;
    bool inherits_column_order_; // from the rows of the matrix that it transposes
    bool keeps_order_;           // the kernel relies on the caller's
    bool wide_;                  // the indices that it writes
    size_t ends_ = 0;
    size_t expanded_rows_ = 0;
    size_t sort_arrays_[4] = {};
    size_t sorted_values_ = 0;
    size_t scratch_ = 0;
    size_t reordering_ = 0;
};

// Of COO in row order: for each row and one more, where it begins, less `*first` if that is given. It counts the bad
// entries before the padding.
void write_offsets(const Queue& queue, const Matrix& a, const int64_t* first, const Indices& offsets);

// dense = factor dense. At 0 it is not read.
void scale(const Queue& queue, const Dense& dense, Complex<double> factor);

} // namespace cw::sparse
