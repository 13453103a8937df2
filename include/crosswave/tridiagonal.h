/* Solves A X = B for tridiagonal matrices A, with partial pivoting. See docs/tridiagonal.md. */
#ifndef CROSSWAVE_TRIDIAGONAL_H
#define CROSSWAVE_TRIDIAGONAL_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct cw_tridiagonal_args {
    size_t struct_size;
    const char* instance; /* forces an instance by name; null lets the library choose */

    /* One type for all five: f32, f64, c64 or c128. An input with no batch axis, or one of size 1, serves every batch.
     * gtsv2's layout is b with strides {1, ldb}, and x = b. */
    cw_tensor dl; /* [m] or [batch, m]; dl[i] = A[i, i - 1]; dl[0] is ignored */
    cw_tensor d;  /* [m] or [batch, m]; d[i] = A[i, i] */
    cw_tensor du; /* [m] or [batch, m]; du[i] = A[i, i + 1]; du[m - 1] is ignored */
    cw_tensor b;  /* [m], [m, n] or [batch, m, n] */
    cw_tensor x;  /* output, [m], [m, n] or [batch, m, n]; may be exactly b; NaN where the system is singular */

    cw_tensor singular; /* optional output, [batch], or [] for one system; i32, u8 or bool: 1 if singular, else 0 */

    int32_t transpose; /* default 0; at 1, solves with the transpose of A, which is not conjugated */
} cw_tridiagonal_args;

static inline void cw_tridiagonal_args_init(cw_tridiagonal_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
}

CW_API cw_status cw_tridiagonal_workspace_size(cw_handle handle, const cw_tridiagonal_args* args, size_t* bytes);
CW_API cw_status cw_tridiagonal(cw_handle handle, const cw_tridiagonal_args* args, void* workspace,
                                size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_tridiagonal_explain(cw_handle handle, const cw_tridiagonal_args* args, size_t workspace_bytes,
                                        cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(tridiagonal)

#ifdef __cplusplus
}
#endif
#endif
