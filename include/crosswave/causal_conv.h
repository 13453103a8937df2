/* The causal depthwise convolution of Mamba: forward, backward, and the update of decoding. See docs/causal_conv.md.
 *
 *   y[t] = activation(bias + sum over k < width of weight[k] x[t - (width - 1) + k])
 *
 * Before a sequence's first token, x is its state, or zero. A state holds a sequence's latest inputs, oldest first:
 * `history` of them, at least width - 1. Tensors have any strides; x and y, and their gradients, share one of f16, bf16
 * and f32, and each other floating-point tensor has any of them. Index tensors are i32 or i64. */
#ifndef CROSSWAVE_CAUSAL_CONV_H
#define CROSSWAVE_CAUSAL_CONV_H

#include "core.h"

#define CW_CAUSAL_CONV_MAX_WIDTH 1024

#ifdef __cplusplus
extern "C" {
#endif

/* Each row of the batch is a sequence, unless sequence_starts is given. A token of no sequence has y = 0. */
typedef struct cw_causal_conv_args {
    size_t struct_size;
    const char* instance; /* forces an instance by name; null lets the library choose */

    cw_tensor x;      /* [batch, channels, length], or [channels, length] */
    cw_tensor weight; /* [channels, width]; width is 1 to CW_CAUSAL_CONV_MAX_WIDTH */
    cw_tensor bias;   /* optional, [channels] */

    /* Optional, and at most one of the three. */
    cw_tensor lengths;         /* [batch]: the real tokens of each right-padded row */
    cw_tensor sequence_starts; /* [sequences + 1], ascending: sequences packed in a batch of 1 */
    cw_tensor sequence_ids;    /* [batch, length]: a token sees those with its id; negative is padding. No states */

    cw_tensor initial_state;     /* optional, [slots, channels, history] */
    cw_tensor has_initial_state; /* optional, [sequences], bool or u8: where it is 0, start from zeros */
    cw_tensor state_slots;       /* optional, [sequences]; without it, sequence i has slot i */

    cw_tensor y;          /* output, x's sizes */
    cw_tensor last_state; /* optional output, [slots, channels, history]; may be exactly initial_state */
    cw_tensor bad_count;  /* optional, one i64: gains 1 for each sequence with a bad bound, or a bad or shared slot */

    int64_t padding_slot;     /* default -1. A sequence with this slot, or one outside the pool, is skipped */
    cw_activation activation; /* none (the default) or SiLU */

    /* States from within the sequences, for a prefix cache or for draft tokens. */
    cw_tensor saved_slots;  /* optional indices, [sequences, saves]: rows of saved_states; padding saves nothing */
    cw_tensor saved_tokens; /* optional, as saved_slots, ascending: the tokens before each; by default 1, 2, 3, ... */
    cw_tensor saved_states; /* updated; a pool as initial_state is, which it may be exactly, or exactly last_state */
} cw_causal_conv_args;

static inline void cw_causal_conv_args_init(cw_causal_conv_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->padding_slot = -1;
}

CW_API cw_status cw_causal_conv_workspace_size(cw_handle handle, const cw_causal_conv_args* args, size_t* bytes);
CW_API cw_status cw_causal_conv(cw_handle handle, const cw_causal_conv_args* args, void* workspace,
                                size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_causal_conv_explain(cw_handle handle, const cw_causal_conv_args* args, size_t workspace_bytes,
                                        cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(causal_conv)

/* Gradients are written, not added to. Those of the states have a row for each sequence, not for each slot. */
typedef struct cw_causal_conv_backward_args {
    size_t struct_size;
    const char* instance;

    /* As in the forward call. */
    cw_tensor x;
    cw_tensor weight;
    cw_tensor bias;
    cw_tensor lengths;
    cw_tensor sequence_starts;
    cw_tensor sequence_ids;
    cw_tensor initial_state;
    cw_tensor has_initial_state;
    cw_tensor state_slots;

    cw_tensor dy;          /* x's sizes */
    cw_tensor dlast_state; /* optional, [sequences, channels, history] */

    cw_tensor dx;             /* output, x's sizes */
    cw_tensor dweight;        /* optional output, [channels, width] */
    cw_tensor dbias;          /* optional output, [channels] */
    cw_tensor dinitial_state; /* optional output, [sequences, channels, history]; needs initial_state */

    int64_t padding_slot;
    cw_activation activation;

    cw_tensor bad_count; /* as in the forward call */
} cw_causal_conv_backward_args;

static inline void cw_causal_conv_backward_args_init(cw_causal_conv_backward_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->padding_slot = -1;
}

CW_API cw_status cw_causal_conv_backward_workspace_size(cw_handle handle, const cw_causal_conv_backward_args* args,
                                                        size_t* bytes);
CW_API cw_status cw_causal_conv_backward(cw_handle handle, const cw_causal_conv_backward_args* args, void* workspace,
                                         size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_causal_conv_backward_explain(cw_handle handle, const cw_causal_conv_backward_args* args,
                                                 size_t workspace_bytes, cw_candidate* candidates, size_t capacity,
                                                 size_t* count);
CW_BIND_OPERATION(causal_conv_backward)

/* One token, or a few, for each row of the batch: one launch and no workspace. */
typedef struct cw_causal_conv_update_args {
    size_t struct_size;
    const char* instance;

    cw_tensor x;           /* [batch, channels] or [batch, channels, length] */
    cw_tensor weight;      /* [channels, width] */
    cw_tensor bias;        /* optional, [channels] */
    cw_tensor state_slots; /* optional, [batch] */
    /* Optional, [batch]: makes the state a ring, in which token i goes to (position + i) modulo history.
     * The caller advances it. */
    cw_tensor ring_positions;

    cw_tensor state;     /* updated, [slots, channels, history] */
    cw_tensor y;         /* output, x's sizes; may be exactly x */
    cw_tensor bad_count; /* optional, one i64: gains 1 for each row whose slot is past the pool, or a later row's too */

    int64_t padding_slot;
    cw_activation activation;
} cw_causal_conv_update_args;

static inline void cw_causal_conv_update_args_init(cw_causal_conv_update_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->padding_slot = -1;
}

CW_API cw_status cw_causal_conv_update_workspace_size(cw_handle handle, const cw_causal_conv_update_args* args,
                                                      size_t* bytes);
CW_API cw_status cw_causal_conv_update(cw_handle handle, const cw_causal_conv_update_args* args, void* workspace,
                                       size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_causal_conv_update_explain(cw_handle handle, const cw_causal_conv_update_args* args,
                                               size_t workspace_bytes, cw_candidate* candidates, size_t capacity,
                                               size_t* count);
CW_BIND_OPERATION(causal_conv_update)

#ifdef __cplusplus
}
#endif
#endif
