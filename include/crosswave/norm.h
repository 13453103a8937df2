/* LayerNorm and RMSNorm over the rows of a matrix, forward and backward, in f32 arithmetic. See docs/norm.md.
 *
 *   s = x row_scale + residual        y = (s - mean) rstd weight + bias        rstd = 1 / sqrt(variance + epsilon)
 *
 * A gate multiplies s, or y, by silu(z). It cannot be combined with a residual or a row scale.
 * Each tensor is f16, bf16 or f32, whatever the others are, and has any strides; mean and rstd are f32.
 * An output of sizes [rows, n] may be exactly any input of those sizes. */
#ifndef CROSSWAVE_NORM_H
#define CROSSWAVE_NORM_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t cw_norm_kind;
enum {
    CW_NORM_LAYER = 0,
    CW_NORM_RMS = 1,              /* the mean is taken to be 0 */
    CW_NORM_RMS_ZERO_CENTERED = 2 /* likewise, and 1 is added to the weight, as in Gemma and Qwen3.5 */
};

typedef int32_t cw_norm_gate;
enum {
    CW_GATE_AFTER_NORM = 0,        /* y = norm(x) silu(z) */
    CW_GATE_BEFORE_NORM = 1,       /* y = norm(x silu(z)), as in Mamba-2 */
    CW_GATE_SIGMOID_AFTER_NORM = 2 /* y = norm(x) sigmoid(z), as in Kimi Linear */
};

typedef struct cw_norm_args {
    size_t struct_size;
    const char* instance; /* forces an instance by name; null lets the library choose */

    cw_tensor x;         /* [rows, n] */
    cw_tensor row_scale; /* optional, [rows] */
    cw_tensor residual;  /* optional, [rows, n] */
    cw_tensor z;         /* optional, [rows, n] */
    cw_tensor weight;    /* optional, [n] */
    cw_tensor bias;      /* optional, [n] */

    cw_tensor y;            /* output, [rows, n] */
    cw_tensor residual_out; /* optional output, [rows, n]: s */
    cw_tensor mean;         /* optional output of LayerNorm, [rows, groups], or [rows] if there is one group */
    cw_tensor rstd;         /* optional output, likewise */

    int64_t group_size; /* columns that share their statistics; it divides n. Default 0: all n */
    cw_norm_kind kind;  /* default LayerNorm */
    cw_norm_gate gate;  /* where z applies; default after the norm */
    float epsilon;      /* default 1e-5 */
} cw_norm_args;

static inline void cw_norm_args_init(cw_norm_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->epsilon = 1e-5F;
}

CW_API cw_status cw_norm_workspace_size(cw_handle handle, const cw_norm_args* args, size_t* bytes);
CW_API cw_status cw_norm(cw_handle handle, const cw_norm_args* args, void* workspace, size_t workspace_bytes,
                         cw_stream stream);
CW_API cw_status cw_norm_explain(cw_handle handle, const cw_norm_args* args, size_t workspace_bytes,
                                 cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(norm)

/* Gradients are written, not added to. */
typedef struct cw_norm_backward_args {
    size_t struct_size;
    const char* instance;

    cw_tensor x;             /* [rows, n]: s, which is the forward's residual_out, or its x if that is all of s */
    cw_tensor row_scale;     /* as in the forward call */
    cw_tensor z;             /* likewise */
    cw_tensor weight;        /* likewise */
    cw_tensor bias;          /* likewise; only read for dz, with the gate after the norm */
    cw_tensor mean;          /* from the forward call; for LayerNorm only */
    cw_tensor rstd;          /* from the forward call */
    cw_tensor dy;            /* [rows, n] */
    cw_tensor dresidual_out; /* optional, [rows, n] */

    cw_tensor dx;        /* output, [rows, n] */
    cw_tensor dresidual; /* optional output, [rows, n] */
    cw_tensor dz;        /* optional output, [rows, n]; needs z */
    cw_tensor dweight;   /* optional output, [n] */
    cw_tensor dbias;     /* optional output, [n] */

    int64_t group_size;
    cw_norm_kind kind;
    cw_norm_gate gate;
} cw_norm_backward_args;

static inline void cw_norm_backward_args_init(cw_norm_backward_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
}

CW_API cw_status cw_norm_backward_workspace_size(cw_handle handle, const cw_norm_backward_args* args, size_t* bytes);
CW_API cw_status cw_norm_backward(cw_handle handle, const cw_norm_backward_args* args, void* workspace,
                                  size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_norm_backward_explain(cw_handle handle, const cw_norm_backward_args* args, size_t workspace_bytes,
                                          cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(norm_backward)

#ifdef __cplusplus
}
#endif
#endif
