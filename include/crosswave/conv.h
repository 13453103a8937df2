/* Forward 2-D convolution (cross-correlation) in int8, f16 and bf16. See docs/conv.md. */
#ifndef CROSSWAVE_CONV_H
#define CROSSWAVE_CONV_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* With t = sum of (x - x_zero_point) filter, plus bias, where padding adds nothing:
 *   y = activation(scale t), and for an i8 y that is rounded to nearest even, moved by y_zero_point and clamped.
 * t never wraps: an i32 y saturates. */
typedef struct cw_conv2d_args {
    size_t struct_size;
    const char* instance; /* forces an instance by name; null lets the library choose */

    /* Any strides, so NCHW is a view; contiguous channels are the fast case. */
    cw_tensor x;      /* [batch, height, width, channels]; i8, f16 or bf16 */
    cw_tensor filter; /* [filters, rows, columns, channels / groups]; the type of x */
    cw_tensor bias;   /* optional, [filters]; i32 if x is i8, else f16, bf16 or f32 */
    cw_tensor scale;  /* optional, for i8 x only; f32, [filters] or a single value */
    cw_tensor y;      /* output, [batch, height', width', filters]; f16, bf16 or f32; if x is i8, also i8 or i32 */

    /* Each pair is for the height, then the width. */
    int32_t stride[2];     /* default 1 */
    int32_t dilation[2];   /* default 1 */
    int32_t pad_before[2]; /* top and left; default 0 */
    int32_t pad_after[2];  /* bottom and right; default 0 */
    int32_t groups;        /* default 1; it divides channels and filters */

    int32_t x_zero_point;     /* -128 to 127; 0 unless x is i8 */
    int32_t y_zero_point;     /* -128 to 127; 0 unless y is i8 */
    cw_activation activation; /* default none; an i8 y takes none or ReLU; an i32 y takes none, and no scale */
} cw_conv2d_args;

static inline void cw_conv2d_args_init(cw_conv2d_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->stride[0] = args->stride[1] = 1;
    args->dilation[0] = args->dilation[1] = 1;
    args->groups = 1;
}

CW_API cw_status cw_conv2d_workspace_size(cw_handle handle, const cw_conv2d_args* args, size_t* bytes);
CW_API cw_status cw_conv2d(cw_handle handle, const cw_conv2d_args* args, void* workspace, size_t workspace_bytes,
                           cw_stream stream);
CW_API cw_status cw_conv2d_explain(cw_handle handle, const cw_conv2d_args* args, size_t workspace_bytes,
                                   cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(conv2d)

#ifdef __cplusplus
}
#endif
#endif
