// The family's problems, as the instances and kernels see them.
#pragma once

#include <string>

#include "dispatch/table.hpp"
#include "tile/complex.hpp"
#include "tile/sequences/indices.hpp"

namespace cw::sparse {

// Strides are in elements.
struct Values {
    void* data;
    cw_dtype dtype;
    int bytes; // of one
    int64_t stride;
    int64_t batch_stride;
};

struct Matrix {
    bool compressed; // CSR: `rows` holds offsets
    bool ordered;    // by row
    bool padded;     // it is a caller's COO, whose end is yet to be found
    int64_t row_count;
    int64_t column_count;
    int64_t entries; // in each batch
    int64_t batches;
    int64_t longest_row; // 0 if unknown
    Indices rows;
    Indices columns;
    Values values;
    const int64_t* ends; // for each batch, where its padding begins; null if that is not needed
    int64_t* bad_count;  // null if there is no counter, or an earlier launch has counted

    [[nodiscard]] Matrix without_counter() const {
        Matrix copy = *this;
        copy.bad_count = nullptr;
        return copy;
    }
    [[nodiscard]] double bytes() const {
        const int64_t row_bytes = (compressed ? row_count : entries) * rows.bytes();
        return static_cast<double>(batches) *
               static_cast<double>(entries * (columns.bytes() + values.bytes) + row_bytes);
    }
    [[nodiscard]] std::string summary() const;
};

// Batches of dense matrices. The stride of an axis of size 1 is 0.
struct Dense {
    void* data;
    cw_dtype dtype;
    int64_t batches;
    int64_t rows;
    int64_t columns;
    int64_t batch_stride;
    int64_t row_stride;
    int64_t column_stride;

    [[nodiscard]] bool empty() const { return batches == 0 || rows == 0 || columns == 0; }
    [[nodiscard]] double bytes() const {
        return static_cast<double>(batches * rows * columns) * static_cast<double>(cw_dtype_size(dtype));
    }
    // Whether every row begins a run of aligned chunks.
    [[nodiscard]] bool has_aligned_rows() const;
};

// What the caller has said about the vendor's library.
enum class VendorUse : uint8_t { excluded, admitted, forced };

// Bad data that was met when a plan was made.
struct PlanCount {
    int64_t count;
    int64_t* bad_count;
};

// c = alpha op(a) b + beta c. A vector is a matrix of one column.
struct Product {
    Matrix a;
    bool transposed;
    Dense b;
    Dense c;
    Complex<double> alpha;
    Complex<double> beta;
    cw_dtype compute_type;
    int plan_device = -1; // if `a` belongs to a plan
    PlanCount plan_count;
    bool allows_atomics;
    VendorUse vendor_use;
    Indices order; // absent unless the product would have to sort

    [[nodiscard]] bool empty() const { return c.empty(); }
    [[nodiscard]] std::string summary() const;
};

// c = alpha left right' + beta c, at c's entries. Both factors have the sum along their columns.
struct Sampling {
    Dense left;
    Dense right;
    Matrix c;
    int64_t summed; // how many of the factors' batches add to each of c's
    Complex<double> alpha;
    Complex<double> beta;
    cw_dtype compute_type;

    [[nodiscard]] bool empty() const { return c.entries == 0 || c.batches == 0; }
    [[nodiscard]] std::string summary() const;
};

struct Ordering {
    Matrix a;
    bool transposed;
    Indices order;

    [[nodiscard]] bool empty() const { return a.entries == 0; }
    [[nodiscard]] std::string summary() const { return a.summary() + (transposed ? " transpose=1" : " transpose=0"); }
};

struct ToDense {
    Matrix a;
    Dense dense;
    VendorUse vendor_use;

    [[nodiscard]] bool empty() const { return dense.empty(); }
    [[nodiscard]] std::string summary() const { return a.summary(); }
};

// A matrix that is being written.
struct Result {
    Matrix b;
    bool pads_out_of_range;
    bool has_count;
    int64_t* count;

    [[nodiscard]] bool empty() const { return b.entries == 0 && !b.compressed && !has_count; }
};

struct FromDense {
    Dense dense;
    Result result;
    bool counts_overflow; // in the result's bad_count

    [[nodiscard]] bool empty() const { return result.empty() && !counts_overflow; }
    [[nodiscard]] std::string summary() const { return result.b.summary(); }
};

struct Conversion {
    Matrix a;
    bool transposed;
    bool sorts_columns;
    Result result;
    Indices positions; // its data may be null

    [[nodiscard]] bool empty() const { return result.empty(); }
    [[nodiscard]] std::string summary() const { return a.summary() + " to " + result.b.summary(); }
};

void add_rows_instances(Table<Product>& table);
void add_balanced_instances(Table<Product>& table);
void add_segments_instances(Table<Product>& table);
void add_wide_instances(Table<Product>& table);
void add_atomic_instance(Table<Product>& table);
void add_scatter_instance(Table<Product>& table);
void add_sampling_instances(Table<Sampling>& table);
void add_ordering_instance(Table<Ordering>& table);
void add_to_dense_instances(Table<ToDense>& table);
void add_from_dense_instances(Table<FromDense>& table);
void add_conversion_instances(Table<Conversion>& table);

// These add nothing to a build without the vendor's library.
void add_vendor_spmv(Table<Product>& table);
void add_vendor_spmm(Table<Product>& table);
void add_vendor_to_dense(Table<ToDense>& table);

} // namespace cw::sparse
