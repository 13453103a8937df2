/* Block-sparse (BSR) matrices: products summed in f32, and conversions. See docs/block_sparse.md.
 *
 * "..." stands for any number of batch axes. Those of an input broadcast to the output's, as in NumPy. */
#ifndef CROSSWAVE_BLOCK_SPARSE_H
#define CROSSWAVE_BLOCK_SPARSE_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A view of a matrix of dense blocks, as in PyTorch's sparse_bsr layout. Block row r has blocks rows[r] up to
 * rows[r + 1], in any order, and block p starts at element (r * height, columns[p] * width). Duplicates add. Blocks
 * after the last offset are padding. A block whose column is out of range is skipped, and offsets that are out of range
 * or out of order are clamped. This layout never changes. */
typedef struct cw_bsr_matrix {
    int64_t row_count;    /* in elements; a multiple of the blocks' height */
    int64_t column_count; /* in elements; a multiple of their width */
    int64_t longest_row;  /* a hint that affects speed alone: the most blocks in a block row; 0 if that is unknown */
    cw_tensor values;     /* [..., blocks, height, width]; f16, bf16 or f32 */
    cw_tensor rows;       /* offsets, [..., row_count / height + 1]; i32 or i64 */
    cw_tensor columns;    /* [..., blocks]; i32 or i64 */
} cw_bsr_matrix;

/* D = activation(alpha A B + beta C), where A is m x k. */
typedef struct cw_bsr_mm_args {
    size_t struct_size;
    const char* instance; /* forces an instance by name; null lets the library choose */

    cw_bsr_matrix a;
    cw_tensor b; /* [..., k, n]; the type of a's values */
    cw_tensor c; /* needed unless beta is 0; f16, bf16 or f32; broadcasts to d; may be exactly d */
    cw_tensor d; /* output, [..., m, n]; f16, bf16 or f32 */
    cw_tensor
        bad_count; /* optional, one i64: gains 1 for each block that is skipped and each block row that is clamped */

    float alpha; /* default 1; at 0, a and b are not read */
    float beta;  /* default 0; at 0, c is not read */
    cw_activation activation;
} cw_bsr_mm_args;

static inline void cw_bsr_mm_args_init(cw_bsr_mm_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->alpha = 1.0F;
}

CW_API cw_status cw_bsr_mm_workspace_size(cw_handle handle, const cw_bsr_mm_args* args, size_t* bytes);
CW_API cw_status cw_bsr_mm(cw_handle handle, const cw_bsr_mm_args* args, void* workspace, size_t workspace_bytes,
                           cw_stream stream);
CW_API cw_status cw_bsr_mm_explain(cw_handle handle, const cw_bsr_mm_args* args, size_t workspace_bytes,
                                   cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(bsr_mm)

/* d[r] = activation(alpha S + beta c[r]), where S is the sum of a[p] b[q] over the pairs (p, q) from offsets[r] up to
 * offsets[r + 1]. A pair with an index out of range is skipped, and offsets are clamped as a cw_bsr_matrix's are. */
typedef struct cw_scatter_mm_args {
    size_t struct_size;
    const char* instance;

    cw_tensor a;         /* [..., blocks of a, m, k]; f16, bf16 or f32 */
    cw_tensor b;         /* [..., blocks of b, k, n]; the type of a */
    cw_tensor offsets;   /* [..., blocks of d + 1]; i32 or i64 */
    cw_tensor pairs;     /* [..., pairs, 2]; i32 or i64 */
    cw_tensor c;         /* needed unless beta is 0; f16, bf16 or f32; broadcasts to d; may be exactly d */
    cw_tensor d;         /* output, [..., blocks of d, m, n]; f16, bf16 or f32 */
    cw_tensor bad_count; /* optional, one i64: gains 1 for each pair that is skipped and each sum that is clamped */

    int64_t longest_sum; /* a hint that affects speed alone: the most pairs of one block of d; 0 if that is unknown */
    float alpha;         /* default 1; at 0, a, b, offsets and pairs are not read */
    float beta;          /* default 0; at 0, c is not read */
    cw_activation activation;
} cw_scatter_mm_args;

static inline void cw_scatter_mm_args_init(cw_scatter_mm_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->alpha = 1.0F;
}

CW_API cw_status cw_scatter_mm_workspace_size(cw_handle handle, const cw_scatter_mm_args* args, size_t* bytes);
CW_API cw_status cw_scatter_mm(cw_handle handle, const cw_scatter_mm_args* args, void* workspace,
                               size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_scatter_mm_explain(cw_handle handle, const cw_scatter_mm_args* args, size_t workspace_bytes,
                                       cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(scatter_mm)

/* Lists the blocks that hold an element other than zero, in row-major order: NaN counts and -0 does not. The sizes of
 * b's values give the block size and the capacity. Blocks beyond the capacity are left out; a tail that stays free gets
 * zeros for its values and columns. */
typedef struct cw_bsr_from_dense_args {
    size_t struct_size;
    const char* instance;

    cw_tensor dense; /* [..., row_count, column_count]; the type of b's values */
    cw_bsr_matrix b; /* its three arrays are outputs, each with the batch axes of dense */
    cw_tensor count; /* optional output, i64, [...]: each matrix's blocks that are not zero, whether or not they fit */
    cw_tensor bad_count; /* optional, one i64: if count is absent, it gains 1 for each block that does not fit */
} cw_bsr_from_dense_args;

static inline void cw_bsr_from_dense_args_init(cw_bsr_from_dense_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
}

CW_API cw_status cw_bsr_from_dense_workspace_size(cw_handle handle, const cw_bsr_from_dense_args* args, size_t* bytes);
CW_API cw_status cw_bsr_from_dense(cw_handle handle, const cw_bsr_from_dense_args* args, void* workspace,
                                   size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_bsr_from_dense_explain(cw_handle handle, const cw_bsr_from_dense_args* args, size_t workspace_bytes,
                                           cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(bsr_from_dense)

/* Writes every element of the dense form of a. For the transpose, exchange the last two axes of `dense`. */
typedef struct cw_bsr_to_dense_args {
    size_t struct_size;
    const char* instance;

    cw_bsr_matrix a;
    cw_tensor dense;     /* output, [..., row_count, column_count]; the type of a's values */
    cw_tensor bad_count; /* as in cw_bsr_mm_args */
} cw_bsr_to_dense_args;

static inline void cw_bsr_to_dense_args_init(cw_bsr_to_dense_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
}

CW_API cw_status cw_bsr_to_dense_workspace_size(cw_handle handle, const cw_bsr_to_dense_args* args, size_t* bytes);
CW_API cw_status cw_bsr_to_dense(cw_handle handle, const cw_bsr_to_dense_args* args, void* workspace,
                                 size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_bsr_to_dense_explain(cw_handle handle, const cw_bsr_to_dense_args* args, size_t workspace_bytes,
                                         cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(bsr_to_dense)

#ifdef __cplusplus
}
#endif
#endif
