/* D = activation(alpha A B + beta C + bias), summed in f32. See docs/gemm.md. */
#ifndef CROSSWAVE_GEMM_H
#define CROSSWAVE_GEMM_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct cw_gemm_args {
    size_t struct_size;
    const char* instance; /* forces an instance by name; null lets the library choose */

    /* Transposes are strides. An operand with no batch axis, or one of size 1, serves every batch. */
    cw_tensor a;    /* [m, k] or [batch, m, k]; f16, bf16 or f32 */
    cw_tensor b;    /* [k, n] or [batch, k, n]; the type of a */
    cw_tensor c;    /* needed unless beta is 0; f16, bf16 or f32; broadcasts to d; may be exactly d */
    cw_tensor bias; /* optional; f16, bf16 or f32; broadcasts to d: [n] for columns, [m, 1] for rows */
    cw_tensor d;    /* output, [m, n] or [batch, m, n]; f16, bf16 or f32 */

    float alpha;              /* default 1; at 0, a and b are not read */
    float beta;               /* default 0; at 0, c is not read */
    cw_activation activation; /* default none */
} cw_gemm_args;

static inline void cw_gemm_args_init(cw_gemm_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->alpha = 1.0F;
}

CW_API cw_status cw_gemm_workspace_size(cw_handle handle, const cw_gemm_args* args, size_t* bytes);
CW_API cw_status cw_gemm(cw_handle handle, const cw_gemm_args* args, void* workspace, size_t workspace_bytes,
                         cw_stream stream);
CW_API cw_status cw_gemm_explain(cw_handle handle, const cw_gemm_args* args, size_t workspace_bytes,
                                 cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(gemm)

#ifdef __cplusplus
}
#endif
#endif
