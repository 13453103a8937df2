/* A mixture-of-experts layer: gating, sorting by expert, and the grouped product. See docs/moe.md.
 *
 * A pair is a token and one of its top_k slots. An expert's pairs are known only on the device, so the three calls
 * follow each other on a stream, or in a graph, with no trip to the host. */
#ifndef CROSSWAVE_MOE_H
#define CROSSWAVE_MOE_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What a router makes of its logits. */
typedef int32_t cw_moe_scoring;
enum { CW_MOE_SCORING_SOFTMAX = 0, CW_MOE_SCORING_SIGMOID = 1, CW_MOE_SCORING_SQRT_SOFTPLUS = 2 };

/* Each token's top_k best experts, best first, and their scores as weights. Of equals the lower expert comes first. */
typedef struct cw_moe_gating_args {
    size_t struct_size;
    const char* instance; /* forces an instance by name; null lets the library choose */

    cw_tensor logits;       /* [tokens, experts]; f16, bf16 or f32; at most 1024 experts */
    cw_tensor topk_ids;     /* output, [tokens, top_k]; i32 or i64; top_k is at most the experts, and 255 */
    cw_tensor topk_weights; /* output, [tokens, top_k]; f32 */

    int32_t renormalize; /* default 0; 1 divides the chosen experts' scores by their sum */

    cw_tensor correction_bias; /* optional, [experts]; f16, bf16 or f32: added to the scores for the choice alone */
    cw_moe_scoring scoring;    /* default softmax */
    /* The experts are in `groups` equal runs, of which only the best `kept_groups` are chosen from. A group counts as
     * its best score, or with a correction_bias as the sum of its two best. Default 0, for none. */
    int32_t groups;
    int32_t kept_groups;
    float scale;            /* multiplies the weights; default 0, which is as 1 */
    int32_t shared_experts; /* default 0; so many last slots name the experts from `experts` on, with a weight of 1 */
} cw_moe_gating_args;

static inline void cw_moe_gating_args_init(cw_moe_gating_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
}

CW_API cw_status cw_moe_gating_workspace_size(cw_handle handle, const cw_moe_gating_args* args, size_t* bytes);
CW_API cw_status cw_moe_gating(cw_handle handle, const cw_moe_gating_args* args, void* workspace,
                               size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_moe_gating_explain(cw_handle handle, const cw_moe_gating_args* args, size_t workspace_bytes,
                                       cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(moe_gating)

/* How an entry of sorted_token_ids names its pair. */
typedef int32_t cw_moe_id_format;
enum {
    CW_MOE_IDS_PACKED =
        0, /* slot << 24 | token; padding is top_k << 24 | tokens. composable_kernel's, and cw_moe_gemm's */
    CW_MOE_IDS_TOKEN = 1, /* token; padding is tokens */
    CW_MOE_IDS_FLAT = 2   /* token * top_k + slot; padding is tokens * top_k. vLLM's */
};

/* Lists the pairs by expert, then token, then slot, and pads each expert's run to whole tiles. */
typedef struct cw_moe_sorting_args {
    size_t struct_size;
    const char* instance;

    cw_tensor topk_ids;     /* [tokens, top_k]; i32 or i64. -1 is no expert; any other id out of range is bad */
    cw_tensor topk_weights; /* [tokens, top_k]; f32 */
    cw_tensor
        expert_mask; /* optional, [experts]; i32 or bool. 0 drops an expert, 1 keeps it; the kept are renumbered */
    cw_tensor live_tokens; /* optional, one i32: tokens from this one on are left out */

    /* Outputs. `capacity` is at least what cw_moe_sorting_capacity gives; what is not used is not written. */
    cw_tensor sorted_token_ids;  /* [capacity]; i32 */
    cw_tensor sorted_weights;    /* [capacity]; f32; 0 for padding */
    cw_tensor sorted_expert_ids; /* [capacity / tile_size] or longer; i32: each tile's expert */
    cw_tensor sorted_count;      /* [1] to [3]; i32: entries in use, padding included; live tokens; kept experts */
    cw_tensor zeroed;            /* optional, [tokens, width]; any type. The live tokens' rows become zero bytes */
    cw_tensor bad_count;         /* optional, one i64: gains 1 for each id, mask value or live_tokens out of range */

    int32_t experts;            /* 0 to 1024 */
    int32_t tile_size;          /* default 32 */
    int32_t keep_empty_experts; /* default 0; 1 gives an expert with no pair a tile of padding */
    cw_moe_id_format id_format; /* default packed */
} cw_moe_sorting_args;

static inline void cw_moe_sorting_args_init(cw_moe_sorting_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->tile_size = 32;
}

/* The most entries that any ids can need: a multiple of tile_size. It reads only the sizes of topk_ids, experts,
 * tile_size and keep_empty_experts. */
CW_API cw_status cw_moe_sorting_capacity(const cw_moe_sorting_args* args, int64_t* entries);

CW_API cw_status cw_moe_sorting_workspace_size(cw_handle handle, const cw_moe_sorting_args* args, size_t* bytes);
CW_API cw_status cw_moe_sorting(cw_handle handle, const cw_moe_sorting_args* args, void* workspace,
                                size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_moe_sorting_explain(cw_handle handle, const cw_moe_sorting_args* args, size_t workspace_bytes,
                                        cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(moe_sorting)

/* For each listed pair, with x its row of a, e its expert, s its sorted weight and u = weight[e] x + bias[e]:
 *   term = s activation(u), or with a gate, s activation(gate_weight[e] x + gate_bias[e]) u.
 * A d of rank 3 takes each pair's term; one of rank 2 takes the sum of each live token's. Other rows are not written.
 */
typedef struct cw_moe_gemm_args {
    size_t struct_size;
    const char* instance;

    cw_tensor a;           /* [tokens, k], or [tokens, top_k, k] with a row for each pair; f16, bf16, f32 or codes */
    cw_tensor weight;      /* [experts, n, k]; the type of a, or codes: i8, fp8, or with a packing u8 [.., k / 2] */
    cw_tensor gate_weight; /* optional, as weight; the two may be views of one array */
    cw_tensor bias;        /* optional, [experts, n]; f16, bf16 or f32 */
    cw_tensor gate_bias;   /* optional, as bias; only with gate_weight */

    /* As cw_moe_sorting writes them, with packed ids. */
    cw_tensor sorted_token_ids;
    cw_tensor sorted_weights; /* optional; without them s is 1 */
    cw_tensor sorted_expert_ids;
    cw_tensor sorted_count;

    cw_tensor d; /* output, [tokens, top_k, n] or [tokens, n]; f16, bf16 or f32 */
    /* Optional, one i64: gains 1 for each live token's entry with a slot or an expert out of range, which is skipped,
     * for each value of sorted_count out of range, which is clamped, and if its kept experts are not weight's. With no
     * live count, also for each entry whose token is past the padding's. */
    cw_tensor bad_count;

    int32_t top_k;            /* default 1 */
    int32_t tile_size;        /* default 32; the one that the list was sorted with */
    cw_activation activation; /* default none */
    int32_t accumulate;       /* default 0; 1 adds the sums to a d of rank 2 */
    int32_t allow_atomics; /* default 0; with accumulate, 1 allows instances whose last bits differ from run to run */

    /* All optional, and for codes: as in cw_scaled_gemm. A gate has those that the weight has. */
    cw_tensor a_scale;             /* f32; broadcasts to a's sizes less the last */
    cw_tensor weight_scale;        /* f32; broadcasts to [experts, n] */
    cw_tensor gate_scale;          /* likewise */
    cw_tensor a_block_scales;      /* a's sizes, with k / a_block_k last */
    cw_tensor weight_block_scales; /* [experts, n / weight_block_n, k / weight_block_k] */
    cw_tensor gate_block_scales;
    cw_tensor weight_block_zeros;
    cw_tensor gate_block_zeros;
    int32_t a_block_k;
    int32_t weight_block_k;
    int32_t weight_block_n;
    cw_packing a_packing;
    cw_packing weight_packing;

    /* With a gate, g = min(gate, limit) and u = clamp(up, -limit, limit) give
     * s activation(gate_gain g) / gate_gain (u + up_offset). gpt-oss has SiLU, 7, 1.702 and 1. */
    float limit;     /* default 0, for none */
    float gate_gain; /* default 0, which is as 1 */
    float up_offset; /* default 0 */
} cw_moe_gemm_args;

static inline void cw_moe_gemm_args_init(cw_moe_gemm_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->top_k = 1;
    args->tile_size = 32;
}

CW_API cw_status cw_moe_gemm_workspace_size(cw_handle handle, const cw_moe_gemm_args* args, size_t* bytes);
CW_API cw_status cw_moe_gemm(cw_handle handle, const cw_moe_gemm_args* args, void* workspace, size_t workspace_bytes,
                             cw_stream stream);
CW_API cw_status cw_moe_gemm_explain(cw_handle handle, const cw_moe_gemm_args* args, size_t workspace_bytes,
                                     cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(moe_gemm)

/* The gradient of cw_moe_gemm's weight, where it has no gate or activation. With x a pair's row of a, g its row of dd
 * and s its sorted weight, dweight[e] is the sum of (s g) x^T over expert e's pairs. s g is rounded to a's type. */
typedef struct cw_moe_weight_gradient_args {
    size_t struct_size;
    const char* instance;

    cw_tensor a;  /* [tokens, k] or [tokens, top_k, k]; f16, bf16 or f32 */
    cw_tensor dd; /* [tokens, n] or [tokens, top_k, n]; the type of a */

    /* As cw_moe_gemm takes them. */
    cw_tensor sorted_token_ids;
    cw_tensor sorted_weights; /* optional; without them s is 1 */
    cw_tensor sorted_expert_ids;
    cw_tensor sorted_count;

    cw_tensor dweight; /* output, [experts, n, k]; f16, bf16 or f32. An expert with no pair gets zeros */
    /* Optional, one i64: gains what cw_moe_gemm's does, and 1 for each tile whose expert is below the one before it,
     * which leaves dweight unspecified. */
    cw_tensor bad_count;

    int32_t top_k;     /* default 1 */
    int32_t tile_size; /* default 32; the one that the list was sorted with */
} cw_moe_weight_gradient_args;

static inline void cw_moe_weight_gradient_args_init(cw_moe_weight_gradient_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->top_k = 1;
    args->tile_size = 32;
}

CW_API cw_status cw_moe_weight_gradient_workspace_size(cw_handle handle, const cw_moe_weight_gradient_args* args,
                                                       size_t* bytes);
CW_API cw_status cw_moe_weight_gradient(cw_handle handle, const cw_moe_weight_gradient_args* args, void* workspace,
                                        size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_moe_weight_gradient_explain(cw_handle handle, const cw_moe_weight_gradient_args* args,
                                                size_t workspace_bytes, cw_candidate* candidates, size_t capacity,
                                                size_t* count);
CW_BIND_OPERATION(moe_weight_gradient)

#ifdef __cplusplus
}
#endif
#endif
