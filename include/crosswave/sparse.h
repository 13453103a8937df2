/* CSR and COO matrices: products with dense vectors and matrices, and conversions. See docs/sparse.md. */
#ifndef CROSSWAVE_SPARSE_H
#define CROSSWAVE_SPARSE_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t cw_sparse_format;
enum { CW_SPARSE_CSR = 0, CW_SPARSE_COO = 1 };

/* A view of a sparse matrix with zero-based indices. Duplicates add. Padding is skipped: in CSR whatever follows
 * rows[row_count], in COO zeros at (row_count, column_count) and a final run of zeros at (0, 0). Any other entry with
 * an index out of range is skipped and counted as bad. Offsets or sorted rows that descend are counted too. In cw_spmm
 * each array may have a leading batch axis. This layout never changes. */
typedef struct cw_sparse_matrix {
    cw_sparse_format format;
    int32_t sorted; /* COO input: 1 promises that `rows` never decreases before the padding */
    int64_t row_count;
    int64_t column_count;
    int64_t longest_row; /* a hint that affects speed alone: the most entries in a row; 0 if that is unknown */
    cw_tensor values;    /* [entries]; f16, bf16, f32, f64, c64 or c128 */
    cw_tensor rows;      /* CSR: offsets [row_count + 1]; COO: [entries]; i32 or i64 */
    cw_tensor columns;   /* [entries]; i32 or i64 */
} cw_sparse_matrix;

/* The indices that a COO result has after its last entry. The values there are 0, as are a CSR result's columns. */
typedef int32_t cw_sparse_padding;
enum {
    CW_SPARSE_PAD_WITH_ZEROS = 0,  /* (0, 0), as in JAX's COO */
    CW_SPARSE_PAD_OUT_OF_RANGE = 1 /* (row_count, column_count), as in JAX's BCOO */
};

/* A matrix that has been analysed for repeated products. It never changes, so threads and streams may share it. */
typedef struct cw_sparse_plan_state* cw_sparse_plan;

/* Copies `a`, or its transpose, values included, into the form that multiplies fastest. This call allocates device
 * memory and waits for the stream, so it cannot be captured. The plan remembers the bad data in `a`, and each product
 * adds that to its bad_count. */
CW_API cw_status cw_sparse_plan_create(cw_handle handle, const cw_sparse_matrix* a, int32_t transpose,
                                       cw_sparse_plan* plan, cw_stream stream);
/* No work that uses the plan may be pending. A null plan is ignored. */
CW_API cw_status cw_sparse_plan_destroy(cw_handle handle, cw_sparse_plan plan);

/* y = alpha op(A) x + beta y, where op(A) is m x k. */
typedef struct cw_spmv_args {
    size_t struct_size;
    const char* instance; /* forces an instance by name; null lets the library choose */

    cw_sparse_matrix a;
    /* Optional. It stands for op(A): leave `a` and `transpose` at zero, or as they were given to make it. */
    cw_sparse_plan plan;
    cw_tensor x; /* [k] */
    cw_tensor y; /* output, [m] */

    double alpha[2];       /* real and imaginary part; default 1; at 0, a and x are not read */
    double beta[2];        /* default 0; at 0, y is not read */
    cw_dtype compute_type; /* of products and sums; by default the narrowest of f32 or more that holds every operand */
    int32_t transpose;     /* 1: op(A) is the transpose, never conjugated */
    int32_t allow_atomics; /* 1: the last bits may differ from run to run */
    int32_t trusted;       /* 1 admits the vendor's library: a has no bad index and no padding; bits may differ */

    cw_tensor bad_count; /* optional, one i64: the call adds a's bad entries and faults of order to it */
    /* Optional: what cw_sparse_order wrote for a's indices and `transpose`. It spares the sort. If it was written for
     * others, a's values are taken to be NaN, and bad_count gains 1. */
    cw_tensor order;
} cw_spmv_args;

static inline void cw_spmv_args_init(cw_spmv_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->alpha[0] = 1.0;
}

CW_API cw_status cw_spmv_workspace_size(cw_handle handle, const cw_spmv_args* args, size_t* bytes);
CW_API cw_status cw_spmv(cw_handle handle, const cw_spmv_args* args, void* workspace, size_t workspace_bytes,
                         cw_stream stream);
CW_API cw_status cw_spmv_explain(cw_handle handle, const cw_spmv_args* args, size_t workspace_bytes,
                                 cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(spmv)

/* C = alpha op(A) B + beta C. The fields without a comment are as in cw_spmv_args. */
typedef struct cw_spmm_args {
    size_t struct_size;
    const char* instance;

    /* An array of a, or b, with no batch axis or one of size 1 serves every batch. */
    cw_sparse_matrix a;
    cw_sparse_plan plan;
    cw_tensor b; /* [k, n] or [batch, k, n] */
    cw_tensor c; /* output, [m, n] or [batch, m, n] */

    double alpha[2];
    double beta[2];
    cw_dtype compute_type;
    int32_t transpose;
    int32_t allow_atomics;
    int32_t trusted;

    cw_tensor bad_count;
    cw_tensor order;
} cw_spmm_args;

static inline void cw_spmm_args_init(cw_spmm_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->alpha[0] = 1.0;
}

CW_API cw_status cw_spmm_workspace_size(cw_handle handle, const cw_spmm_args* args, size_t* bytes);
CW_API cw_status cw_spmm(cw_handle handle, const cw_spmm_args* args, void* workspace, size_t workspace_bytes,
                         cw_stream stream);
CW_API cw_status cw_spmm_explain(cw_handle handle, const cw_spmm_args* args, size_t workspace_bytes,
                                 cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(spmm)

/* Sorts op(A)'s entries by row, for products whose indices stay while the values change. The layout of `order` may
 * change between releases. */
typedef struct cw_sparse_order_args {
    size_t struct_size;
    const char* instance;

    cw_sparse_matrix a;
    cw_tensor order; /* output, [2 entries + m + 3], where op(A) has m rows; i32 or i64 */

    int32_t transpose;

    cw_tensor bad_count; /* as in cw_spmv_args */
} cw_sparse_order_args;

static inline void cw_sparse_order_args_init(cw_sparse_order_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
}

CW_API cw_status cw_sparse_order_workspace_size(cw_handle handle, const cw_sparse_order_args* args, size_t* bytes);
CW_API cw_status cw_sparse_order(cw_handle handle, const cw_sparse_order_args* args, void* workspace,
                                 size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_sparse_order_explain(cw_handle handle, const cw_sparse_order_args* args, size_t workspace_bytes,
                                         cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(sparse_order)

/* C = alpha A B + beta C, at C's entries only: the gradient of a sparse product's values. The fields without a comment
 * are as in cw_spmv_args. */
typedef struct cw_sddmm_args {
    size_t struct_size;
    const char* instance;

    cw_tensor a; /* [m, n] or [batch, m, n]; fastest with contiguous rows */
    cw_tensor b; /* [n, k] or [batch, n, k]; fastest with contiguous columns */
    /* m x k. Its values are the output, and may have a batch axis; its indices may have one if the values do. Values
     * with none get the sum over the batch. Padding and bad entries get beta times their value. In COO only (m, k) is
     * padding. */
    cw_sparse_matrix c;

    double alpha[2];
    double beta[2];
    cw_dtype compute_type;

    cw_tensor bad_count;
} cw_sddmm_args;

static inline void cw_sddmm_args_init(cw_sddmm_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->alpha[0] = 1.0;
}

CW_API cw_status cw_sddmm_workspace_size(cw_handle handle, const cw_sddmm_args* args, size_t* bytes);
CW_API cw_status cw_sddmm(cw_handle handle, const cw_sddmm_args* args, void* workspace, size_t workspace_bytes,
                          cw_stream stream);
CW_API cw_status cw_sddmm_explain(cw_handle handle, const cw_sddmm_args* args, size_t workspace_bytes,
                                  cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(sddmm)

/* Writes every element of the dense form of a. For the transpose, exchange the axes of `dense`. */
typedef struct cw_sparse_to_dense_args {
    size_t struct_size;
    const char* instance;

    cw_sparse_matrix a;
    cw_tensor dense; /* output, [row_count, column_count]; the type of a's values */

    int32_t trusted; /* 1 admits the vendor's library: a has no bad index, no padding and no duplicate */

    cw_tensor bad_count; /* as in cw_spmv_args */
} cw_sparse_to_dense_args;

static inline void cw_sparse_to_dense_args_init(cw_sparse_to_dense_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
}

CW_API cw_status cw_sparse_to_dense_workspace_size(cw_handle handle, const cw_sparse_to_dense_args* args,
                                                   size_t* bytes);
CW_API cw_status cw_sparse_to_dense(cw_handle handle, const cw_sparse_to_dense_args* args, void* workspace,
                                    size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_sparse_to_dense_explain(cw_handle handle, const cw_sparse_to_dense_args* args,
                                            size_t workspace_bytes, cw_candidate* candidates, size_t capacity,
                                            size_t* count);
CW_BIND_OPERATION(sparse_to_dense)

/* Lists the elements that are not zero, in row-major order: NaN is kept and -0 is dropped. The length of b's values is
 * the capacity. Elements beyond it are left out; a tail that stays free is padded. */
typedef struct cw_sparse_from_dense_args {
    size_t struct_size;
    const char* instance;

    cw_tensor dense;    /* [row_count, column_count] */
    cw_sparse_matrix b; /* its three arrays are outputs; the values have the type of dense */
    cw_tensor count;    /* optional output, one i64: the elements that are not zero, whether or not they fit */

    cw_sparse_padding padding;

    cw_tensor bad_count; /* optional, one i64: if there is no `count`, the call adds the elements left out to it */
} cw_sparse_from_dense_args;

static inline void cw_sparse_from_dense_args_init(cw_sparse_from_dense_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
}

CW_API cw_status cw_sparse_from_dense_workspace_size(cw_handle handle, const cw_sparse_from_dense_args* args,
                                                     size_t* bytes);
CW_API cw_status cw_sparse_from_dense(cw_handle handle, const cw_sparse_from_dense_args* args, void* workspace,
                                      size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_sparse_from_dense_explain(cw_handle handle, const cw_sparse_from_dense_args* args,
                                              size_t workspace_bytes, cw_candidate* candidates, size_t capacity,
                                              size_t* count);
CW_BIND_OPERATION(sparse_from_dense)

/* b = op(A) with its entries in row order: sorts COO, changes the format or the index types, or transposes. The sort
 * is stable and keeps duplicates. */
typedef struct cw_sparse_convert_args {
    size_t struct_size;
    const char* instance;

    cw_sparse_matrix a;
    cw_sparse_matrix b;  /* its three arrays are outputs; the values have the type and length of a's */
    cw_tensor positions; /* optional output, [entries], i32 or i64: where in a each entry was; -1 for padding */
    cw_tensor count;     /* optional output, one i64: b's entries before the padding */

    int32_t transpose;
    int32_t sort_columns; /* 1: each row is ordered by column too; 0: it keeps a's order */
    cw_sparse_padding padding;

    cw_tensor bad_count; /* as in cw_spmv_args */
} cw_sparse_convert_args;

static inline void cw_sparse_convert_args_init(cw_sparse_convert_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
}

CW_API cw_status cw_sparse_convert_workspace_size(cw_handle handle, const cw_sparse_convert_args* args, size_t* bytes);
CW_API cw_status cw_sparse_convert(cw_handle handle, const cw_sparse_convert_args* args, void* workspace,
                                   size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_sparse_convert_explain(cw_handle handle, const cw_sparse_convert_args* args, size_t workspace_bytes,
                                           cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(sparse_convert)

#ifdef __cplusplus
}
#endif
#endif
