/* The gate of a feed-forward layer (SwiGLU, GEGLU, ReGLU), forward and backward. See docs/activation.md.
 *
 *   y = activation(gate) up
 *
 * Each tensor is [rows, n], is f16, bf16 or f32 whatever the others are, and has any strides. An output may be exactly
 * any input. Arithmetic is f32, and each output is rounded once. */
#ifndef CROSSWAVE_ACTIVATION_H
#define CROSSWAVE_ACTIVATION_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct cw_gated_activation_args {
    size_t struct_size;
    const char* instance; /* forces an instance by name; null lets the library choose */

    cw_tensor gate;
    cw_tensor up;
    cw_tensor y; /* output */

    cw_activation activation; /* default SiLU */
} cw_gated_activation_args;

static inline void cw_gated_activation_args_init(cw_gated_activation_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->activation = CW_ACTIVATION_SILU;
}

CW_API cw_status cw_gated_activation_workspace_size(cw_handle handle, const cw_gated_activation_args* args,
                                                    size_t* bytes);
CW_API cw_status cw_gated_activation(cw_handle handle, const cw_gated_activation_args* args, void* workspace,
                                     size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_gated_activation_explain(cw_handle handle, const cw_gated_activation_args* args,
                                             size_t workspace_bytes, cw_candidate* candidates, size_t capacity,
                                             size_t* count);
CW_BIND_OPERATION(gated_activation)

/* Gradients are written, not added to. */
typedef struct cw_gated_activation_backward_args {
    size_t struct_size;
    const char* instance;

    cw_tensor gate;
    cw_tensor up;
    cw_tensor dy;
    cw_tensor dgate; /* output */
    cw_tensor dup;   /* output */

    cw_activation activation; /* default SiLU */
} cw_gated_activation_backward_args;

static inline void cw_gated_activation_backward_args_init(cw_gated_activation_backward_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->activation = CW_ACTIVATION_SILU;
}

CW_API cw_status cw_gated_activation_backward_workspace_size(cw_handle handle,
                                                             const cw_gated_activation_backward_args* args,
                                                             size_t* bytes);
CW_API cw_status cw_gated_activation_backward(cw_handle handle, const cw_gated_activation_backward_args* args,
                                              void* workspace, size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_gated_activation_backward_explain(cw_handle handle, const cw_gated_activation_backward_args* args,
                                                      size_t workspace_bytes, cw_candidate* candidates, size_t capacity,
                                                      size_t* count);
CW_BIND_OPERATION(gated_activation_backward)

#ifdef __cplusplus
}
#endif
#endif
