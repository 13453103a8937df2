/* O = dropout(softmax(scale Q K^T + bias + ALiBi, masked)) V, and its gradients. See docs/attention.md. */
#ifndef CROSSWAVE_ATTENTION_H
#define CROSSWAVE_ATTENTION_H

#include <math.h>

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Which key lies on query i's diagonal. Windows and ALiBi are measured from it. */
typedef int32_t cw_diagonal;
enum {
    CW_DIAGONAL_TOP_LEFT = 0,    /* key i */
    CW_DIAGONAL_BOTTOM_RIGHT = 1 /* key i + keys - queries, by each sequence's own lengths */
};

#define CW_WINDOW_UNBOUNDED (-1)

typedef struct cw_attention_args {
    size_t struct_size;
    const char* instance; /* forces an instance by name; null lets the library choose */

    /* Other layouts are strides. Sizes are at most 576. */
    cw_tensor q;            /* [batch, heads, queries, size]; f16, bf16 or f32 */
    cw_tensor k;            /* [batch, key_heads, keys, size]; the type of q, or fp8; key_heads divides heads */
    cw_tensor v;            /* [batch, key_heads, keys, value_size]; the type of k; may be a view of k's columns */
    cw_tensor bias;         /* optional; the type of q, f32 or bool; broadcasts to [batch, heads, queries, keys] */
    cw_tensor alibi_slopes; /* optional; f32; [heads] or [batch, heads] */
    cw_tensor o;            /* output, [batch, heads, queries, value_size]; the type of q */
    cw_tensor lse;          /* optional output, [batch, heads, queries]; f32; -inf where no key is visible */

    /* Optional, i32, contiguous. With `starts` a side is packed: its tensors have one batch, in which sequence b
     * has the rows from starts[b] up to starts[b + 1]. With `lengths` the rest of a sequence's rows are padding. */
    cw_tensor query_starts;  /* [batch + 1] */
    cw_tensor key_starts;    /* [batch + 1] */
    cw_tensor query_lengths; /* [batch] */
    cw_tensor key_lengths;   /* [batch] */
    int64_t max_queries;     /* the most rows of a sequence; required with query_starts, and otherwise not read */
    int64_t max_keys;        /* the same for key_starts */

    /* A query sees this many keys before and after its diagonal. Causal is window_right = 0. Default unbounded. */
    int64_t window_left;
    int64_t window_right;
    cw_diagonal diagonal; /* default top left */
    float scale;          /* default NaN, which stands for 1 / sqrt(size) */

    float dropout; /* the probability of dropping; default 0 */
    uint64_t seed;
    uint64_t offset;
    cw_tensor device_seed;   /* optional; one i64; replaces seed */
    cw_tensor device_offset; /* optional; one i64; is added to offset */

    /* Optional; one i64. Gains 1 for each sequence's queries, and for its keys, whose starts or length had to be
     * clamped: to the tensor, to max_queries or max_keys, or to the sequence's rows. Also for each page
     * number that is needed and out of range, and each scale that is not positive and finite. */
    cw_tensor bad_count;

    float softcap;   /* default 0, for none; the scaled product s becomes softcap tanh(s / softcap) before any bias */
    cw_tensor sinks; /* optional; f32 [heads]: one more score in each softmax, and in lse, which has no value */

    /* Optional; i32 [batch, pages of a sequence]; needs key_lengths. k and v are then [pages, key_heads, page_size, *],
     * and key j of sequence b is row j % page_size of page page_table[b][j / page_size]. page_size is a multiple of
     * 16, unless the table has one column. */
    cw_tensor page_table;
    /* Optional, for fp8 keys and values, whose codes they multiply; f32; broadcast to [batch, key_heads]. */
    cw_tensor k_scale;
    cw_tensor v_scale;
} cw_attention_args;

typedef struct cw_attention_backward_args {
    size_t struct_size;
    const char* instance;

    /* All as in the forward call, whose outputs o and lse are required inputs here. */
    cw_tensor q;
    cw_tensor k;
    cw_tensor v;
    cw_tensor bias;
    cw_tensor alibi_slopes;
    cw_tensor o;
    cw_tensor lse;
    cw_tensor query_starts;
    cw_tensor key_starts;
    cw_tensor query_lengths;
    cw_tensor key_lengths;
    int64_t max_queries;
    int64_t max_keys;
    int64_t window_left;
    int64_t window_right;
    cw_diagonal diagonal;
    float scale;
    float dropout;
    uint64_t seed;
    uint64_t offset;
    cw_tensor device_seed;
    cw_tensor device_offset;

    cw_tensor d_o;   /* the gradient of o; its sizes and type */
    cw_tensor dq;    /* output; the sizes and type of q */
    cw_tensor dk;    /* output; those of k */
    cw_tensor dv;    /* output; those of v */
    cw_tensor dbias; /* optional output; the sizes of bias, which must not be bool; its type or f32 */

    int32_t allow_atomics; /* default 0; 1 allows instances whose dq does not repeat bit for bit */

    cw_tensor d_lse;     /* optional; the gradient of lse; its sizes and type */
    cw_tensor bad_count; /* optional; as in the forward call */

    float softcap; /* as in the forward call, as is the next */
    cw_tensor sinks;
    cw_tensor dsinks; /* optional output; f32 [heads] */
} cw_attention_backward_args;

static inline void cw_attention_args_init(cw_attention_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->window_left = args->window_right = CW_WINDOW_UNBOUNDED;
    args->scale = NAN;
}

static inline void cw_attention_backward_args_init(cw_attention_backward_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->window_left = args->window_right = CW_WINDOW_UNBOUNDED;
    args->scale = NAN;
}

CW_API cw_status cw_attention_workspace_size(cw_handle handle, const cw_attention_args* args, size_t* bytes);
CW_API cw_status cw_attention(cw_handle handle, const cw_attention_args* args, void* workspace, size_t workspace_bytes,
                              cw_stream stream);
CW_API cw_status cw_attention_explain(cw_handle handle, const cw_attention_args* args, size_t workspace_bytes,
                                      cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(attention)

CW_API cw_status cw_attention_backward_workspace_size(cw_handle handle, const cw_attention_backward_args* args,
                                                      size_t* bytes);
CW_API cw_status cw_attention_backward(cw_handle handle, const cw_attention_backward_args* args, void* workspace,
                                       size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_attention_backward_explain(cw_handle handle, const cw_attention_backward_args* args,
                                               size_t workspace_bytes, cw_candidate* candidates, size_t capacity,
                                               size_t* count);
CW_BIND_OPERATION(attention_backward)

/* Writes new keys and values into a cache, with any rotary embedding and quantisation, and turns the queries too. */
typedef struct cw_cache_append_args {
    size_t struct_size;
    const char* instance;

    cw_tensor k;      /* [batch, key_heads, tokens, size]; f16, bf16 or f32 */
    cw_tensor v;      /* optional; [batch, key_heads, tokens, value_size]; the type of k */
    cw_tensor q;      /* optional; [batch, heads, tokens, size]; the type of k */
    cw_tensor starts; /* optional; i32 [batch + 1], contiguous: the tokens are packed, as in cw_attention */

    /* Updated. As cw_attention's k and v: f16, bf16, f32 or fp8, and with a page_table or slots a batch of pages. */
    cw_tensor k_cache;
    cw_tensor v_cache; /* given exactly when v is */
    cw_tensor k_scale; /* optional, as in cw_attention: a code is the value divided by it */
    cw_tensor v_scale;

    /* Token t of sequence b has the position lengths[b] + t, and goes to that row of its sequence. */
    cw_tensor lengths;    /* i32 [batch], contiguous; optional with slots */
    cw_tensor page_table; /* optional, as in cw_attention */
    cw_tensor slots;      /* optional; i32 or i64 [batch, tokens]: page * page_size + row instead; -1 for nowhere */
    cw_tensor positions;  /* optional; i32 or i64 [batch, tokens]: for the rotation instead */

    /* Optional; [positions, pairs]; f16, bf16 or f32. Pair (a, b) becomes (a cos - b sin, a sin + b cos). Elements
     * from 2 pairs on pass. */
    cw_tensor cos;
    cw_tensor sin;
    int32_t interleaved;      /* default 0: pair i is elements i and i + pairs; 1: elements 2 i and 2 i + 1 */
    int32_t queries_together; /* default 0; 1 turns all of a sequence's queries by its first token's position */

    cw_tensor q_out;       /* output, given exactly when q is; its sizes and type */
    cw_tensor new_lengths; /* optional output; i32 [batch], contiguous: lengths with the new tokens */
    /* Optional; one i64. Gains 1 for each token whose place or position is out of range, and which is not written;
     * for each sequence whose starts had to be clamped; and for each scale that is not positive and finite. */
    cw_tensor bad_count;
} cw_cache_append_args;

static inline void cw_cache_append_args_init(cw_cache_append_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
}

CW_API cw_status cw_cache_append_workspace_size(cw_handle handle, const cw_cache_append_args* args, size_t* bytes);
CW_API cw_status cw_cache_append(cw_handle handle, const cw_cache_append_args* args, void* workspace,
                                 size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_cache_append_explain(cw_handle handle, const cw_cache_append_args* args, size_t workspace_bytes,
                                         cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(cache_append)

#ifdef __cplusplus
}
#endif
#endif
