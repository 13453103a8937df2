/* Low-precision products, and the conversions that feed them. See docs/quant.md. */
#ifndef CROSSWAVE_QUANT_H
#define CROSSWAVE_QUANT_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* D = activation(a_scale b_scale (A B - a_zero_point b_column_sums) + bias). int8 sums are exact.
 * With block scales, each element of A or B is its code, less any zero point, times the scale of its block. */
typedef struct cw_scaled_gemm_args {
    size_t struct_size;
    const char* instance; /* forces an instance by name; null lets the library choose */

    /* Any strides; both are read in place if k is their contiguous axis. */
    cw_tensor a; /* [m, k]; i8, any fp8 type, f16, bf16 or f32; or with a_packing u8 [m, k / 2] */
    cw_tensor b; /* [k, n]; i8 or any fp8 type; or with b_packing u8 [k / 2, n] */

    /* All optional. The first four may also be a single value: [] or [1]. */
    cw_tensor a_scale;       /* f32, [m] */
    cw_tensor b_scale;       /* f32, [n] */
    cw_tensor a_zero_point;  /* i32, [m]; only for i8 by i8 with no block scales */
    cw_tensor b_column_sums; /* i32, [n]: b summed over k; given exactly when a_zero_point is */
    cw_tensor bias;          /* f16, bf16 or f32; broadcasts to d: [n] for columns, [m, 1] for rows */

    cw_tensor d; /* output, [m, n]; f16, bf16 or f32; or i32 for i8 with no scale, bias or activation */

    cw_activation activation; /* default none */

    cw_tensor bad_count; /* optional; one i64, to which the call adds the elements that saturated in an i32 d */

    /* Optional; f16, bf16, f32, e4m3, whose sign is ignored, or u8 for e8m0: 2^(scale - 127). Divisions round up. */
    cw_tensor a_block_scales; /* [m, k / a_block_k]; not for an a of 16 or 32 bits */
    cw_tensor b_block_scales; /* [k / b_block_k, n / b_block_n] */
    cw_tensor b_block_zeros;  /* optional, for a b of integers; the sizes of its scales and the type of b */
    int32_t a_block_k;        /* these two are multiples of 16 */
    int32_t b_block_k;
    int32_t b_block_n; /* default 0, which is as 1 */
    cw_packing a_packing;
    cw_packing b_packing;
} cw_scaled_gemm_args;

static inline void cw_scaled_gemm_args_init(cw_scaled_gemm_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
}

CW_API cw_status cw_scaled_gemm_workspace_size(cw_handle handle, const cw_scaled_gemm_args* args, size_t* bytes);
CW_API cw_status cw_scaled_gemm(cw_handle handle, const cw_scaled_gemm_args* args, void* workspace,
                                size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_scaled_gemm_explain(cw_handle handle, const cw_scaled_gemm_args* args, size_t workspace_bytes,
                                        cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(scaled_gemm)

/* y = factor x, rounded to nearest even. Finite values saturate in an fp8 type, and NaN stays NaN.
 * With a factor of 0.5, OCP data becomes FNUZ without loss; its scale must then be doubled. */
typedef struct cw_convert_fp8_args {
    size_t struct_size;
    const char* instance;

    cw_tensor x; /* any rank; any fp8 type, f16, bf16 or f32 */
    cw_tensor y; /* output, the sizes of x; any of those types; if it is as wide as x it may have x's place */

    float factor; /* default 1 */
} cw_convert_fp8_args;

static inline void cw_convert_fp8_args_init(cw_convert_fp8_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->factor = 1.0F;
}

CW_API cw_status cw_convert_fp8_workspace_size(cw_handle handle, const cw_convert_fp8_args* args, size_t* bytes);
CW_API cw_status cw_convert_fp8(cw_handle handle, const cw_convert_fp8_args* args, void* workspace,
                                size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_convert_fp8_explain(cw_handle handle, const cw_convert_fp8_args* args, size_t workspace_bytes,
                                        cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(convert_fp8)

/* What a run of packed bytes holds. Keep it with them, and treat both as a cache: another chip or another release
 * may need a different layout, and then refuses these. This struct's layout never changes. */
typedef struct cw_packed_weights {
    int32_t version;
    int32_t layout;
    int32_t bits;       /* 4 or 8 */
    cw_dtype dtype;     /* of the activations, and of the scales as they are kept: f16 or bf16 */
    int32_t group_size; /* 32, 64 or 128; 0 for one group a column */
    int32_t reordered;  /* 1 if the rows were sorted by g_idx */
    int64_t k;
    int64_t n;
    int64_t groups;
    int64_t bytes;
} cw_packed_weights;

/* How qweight and zeros are stored. With P = 32 / bits fields to a word, the first in the low bits: */
typedef int32_t cw_weight_format;
enum {
    CW_WEIGHTS_PLAIN = 0,   /* u8 or i8 [k, n], a value an element; zeros [groups, n] of the same type */
    CW_WEIGHTS_GPTQ = 1,    /* i32 [k / P, n]; zeros i32 [groups, n / P]: V2's words less 0x11111111 or 0x01010101 */
    CW_WEIGHTS_GPTQ_V2 = 2, /* the same, each field being the zero point itself */
    CW_WEIGHTS_AWQ = 3,     /* 4 bits; i32 [k, n / 8] and zeros [groups, n / 8], columns in the order 0 2 4 6 1 3 5 7 */
    CW_WEIGHTS_PK_I4 = 4,   /* 4 bits; u8 [k / 2, n], the even k in the high nibble; no zeros */

    CW_WEIGHTS_GPTQ_PER_FIELD = 5 /* as GPTQ, but a zero point of 0 borrows nothing from the next field */
};

/* Packs the weights W[k][n] = scales[g][n] (q[k][n] - zeros[g][n]), where g is g_idx[k], or k / group_size. */
typedef struct cw_pack_weights_args {
    size_t struct_size;
    const char* instance;

    cw_tensor qweight; /* as the format says; divisions round up */
    cw_tensor scales;  /* [groups, n]; f16, bf16 or f32 */
    cw_tensor zeros;   /* optional; the default is the middle of the range: 8 or 128, and 0 for i8 */
    cw_tensor g_idx;   /* optional, i32 [k]; a group may have fewer rows than group_size */

    cw_tensor packed;  /* output, u8 [bytes], contiguous and 16-byte aligned */
    cw_tensor skipped; /* optional output, one i32: rows left out, as their g_idx is no group or a full one */

    int64_t k;
    cw_weight_format format; /* default plain */
    int32_t bits;            /* 4 or 8; default 4 */
    int32_t group_size;      /* 32, 64 or 128; 0 for one group a column; default 128 */
    cw_dtype dtype;          /* of the activations, f16 or bf16; default that of the scales */

    cw_tensor bad_count; /* optional; one i64, to which the call adds the rows left out */
} cw_pack_weights_args;

static inline void cw_pack_weights_args_init(cw_pack_weights_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->bits = 4;
    args->group_size = 128;
}

/* What cw_pack_weights makes of these arguments on this device. `packed` and all data pointers may be absent. */
CW_API cw_status cw_pack_weights_describe(cw_handle handle, const cw_pack_weights_args* args,
                                          cw_packed_weights* descriptor);
CW_API cw_status cw_pack_weights_workspace_size(cw_handle handle, const cw_pack_weights_args* args, size_t* bytes);
CW_API cw_status cw_pack_weights(cw_handle handle, const cw_pack_weights_args* args, void* workspace,
                                 size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_pack_weights_explain(cw_handle handle, const cw_pack_weights_args* args, size_t workspace_bytes,
                                         cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(pack_weights)

/* The way back, in the plain format. Each output is optional. */
typedef struct cw_unpack_weights_args {
    size_t struct_size;
    const char* instance;

    cw_packed_weights descriptor;
    cw_tensor packed; /* u8 [descriptor.bytes] */

    cw_tensor weights; /* [k, n]; f16, bf16 or f32: W, as the product sees it */
    cw_tensor qweight; /* u8 [k, n]; i8 input comes back with 2^(bits - 1) added, as do its zeros */
    cw_tensor scales;  /* [groups, n]; f16, bf16 or f32 */
    cw_tensor zeros;   /* u8 [groups, n] */
    cw_tensor g_idx;   /* i32 [k] */
} cw_unpack_weights_args;

static inline void cw_unpack_weights_args_init(cw_unpack_weights_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
}

CW_API cw_status cw_unpack_weights_workspace_size(cw_handle handle, const cw_unpack_weights_args* args, size_t* bytes);
CW_API cw_status cw_unpack_weights(cw_handle handle, const cw_unpack_weights_args* args, void* workspace,
                                   size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_unpack_weights_explain(cw_handle handle, const cw_unpack_weights_args* args, size_t workspace_bytes,
                                           cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(unpack_weights)

/* D = activation(A W + bias), summed in f32. Each weight is first rounded to the type of A. */
typedef struct cw_weight_only_gemm_args {
    size_t struct_size;
    const char* instance;

    cw_packed_weights descriptor;
    cw_tensor packed; /* u8 [descriptor.bytes] */
    cw_tensor a;      /* [m, k]; descriptor.dtype */
    cw_tensor bias;   /* optional; f16, bf16 or f32; broadcasts to d */
    cw_tensor d;      /* output, [m, n]; f16, bf16 or f32 */

    cw_activation activation; /* default none */
} cw_weight_only_gemm_args;

static inline void cw_weight_only_gemm_args_init(cw_weight_only_gemm_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
}

CW_API cw_status cw_weight_only_gemm_workspace_size(cw_handle handle, const cw_weight_only_gemm_args* args,
                                                    size_t* bytes);
CW_API cw_status cw_weight_only_gemm(cw_handle handle, const cw_weight_only_gemm_args* args, void* workspace,
                                     size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_weight_only_gemm_explain(cw_handle handle, const cw_weight_only_gemm_args* args,
                                             size_t workspace_bytes, cw_candidate* candidates, size_t capacity,
                                             size_t* count);
CW_BIND_OPERATION(weight_only_gemm)

typedef int32_t cw_quantize_norm;
enum { CW_QUANTIZE_NO_NORM = 0, CW_QUANTIZE_LAYER_NORM = 1, CW_QUANTIZE_RMS_NORM = 2 };

/* Dynamic quantisation of each row, in f32 arithmetic:
 *   s = x activation(gate) + residual      v = (norm(s) weight + bias) smooth
 *   scale = max |v| / largest      q = v / scale
 * where largest is 127, 6 or the fp8 type's largest value, and q is rounded to nearest even. */
typedef struct cw_quantize_rows_args {
    size_t struct_size;
    const char* instance;

    /* Each f16, bf16 or f32, with any strides. All but x are optional. */
    cw_tensor x;        /* [rows, n] */
    cw_tensor residual; /* [rows, n] */
    cw_tensor weight;   /* [n]; only with a norm */
    cw_tensor bias;     /* [n]; only with a norm */
    cw_tensor smooth;   /* [n]: SmoothQuant's factors, which multiply */

    cw_tensor q;            /* output, [rows, n]; i8 or any fp8 type */
    cw_tensor scale;        /* output, f32 [rows] */
    cw_tensor residual_out; /* optional output, [rows, n]: s; may be exactly x or residual */

    cw_quantize_norm norm; /* default none */
    float epsilon;         /* default 1e-5 */

    cw_tensor gate;           /* optional, as x */
    cw_activation activation; /* of the gate; default none */

    /* With a block_size of 16, 32, 64, 128 or 256, each block of a row has a scale of its own, and n is a multiple of
     * 8. `scale` is then [rows, n / block_size], rounded up, and may also be u8 for e8m0, or e4m3. */
    int32_t block_size;     /* default 0: the whole row */
    int32_t power_of_two;   /* default 0; 1 rounds a block's scale up to one. Without it, e8m0 follows OCP's MX rule */
    cw_packing packing;     /* default none; with E2M1 and a block_size, q is u8 [rows, n / 2] */
    cw_tensor global_scale; /* optional, one f32, for e4m3 scales: q = v / (scale global_scale) */

    /* Optional; i32 or i64 [rows, top_k]. `smooth` is then [experts, n], and row r of x gives the rows r top_k + slot
     * of q and scale, each by its expert's factors. An id of -1 gives zeros, and so does one out of range. */
    cw_tensor smooth_ids;
    cw_tensor bad_count; /* optional; one i64, which gains 1 for each id out of range */
} cw_quantize_rows_args;

static inline void cw_quantize_rows_args_init(cw_quantize_rows_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->epsilon = 1e-5F;
}

CW_API cw_status cw_quantize_rows_workspace_size(cw_handle handle, const cw_quantize_rows_args* args, size_t* bytes);
CW_API cw_status cw_quantize_rows(cw_handle handle, const cw_quantize_rows_args* args, void* workspace,
                                  size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_quantize_rows_explain(cw_handle handle, const cw_quantize_rows_args* args, size_t workspace_bytes,
                                          cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(quantize_rows)

#ifdef __cplusplus
}
#endif
#endif
