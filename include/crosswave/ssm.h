/* Mamba's selective scan, its gradient, and one decode step. See docs/ssm.md.
 *
 *   dt[t]   = softplus(delta[t] + delta_bias)
 *   h[t, n] = exp(dt[t] a[n]) h[t - 1, n] + dt[t] u[t] b[t, n]
 *   y[t]    = sum over n of c[t, n] h[t, n], plus d u[t]
 *   out[t]  = y[t] silu(z[t])
 *
 * Arithmetic is f32. "Floating" is f16, bf16 or f32; an index is i32 or i64. Layouts are strides. */
#ifndef CROSSWAVE_SSM_H
#define CROSSWAVE_SSM_H

#include "core.h"

#define CW_SCAN_MAX_STATES 256
/* Tokens from one checkpoint to the next. */
#define CW_SCAN_CHECKPOINT_INTERVAL 16

#ifdef __cplusplus
extern "C" {
#endif

typedef struct cw_selective_scan_args {
    size_t struct_size;
    const char* instance; /* forces an instance by name; null lets the library choose */

    cw_tensor u;     /* [batch, channels, length]; floating */
    cw_tensor delta; /* as u */
    cw_tensor a;     /* [channels, states]; f32 or c64 */
    /* Each is per token, [batch, states, length] or [batch, groups, states, length] in u's type, or constant,
     * [channels, states] in a's. With a complex a, the token axis holds 2 length real and imaginary parts in turn. */
    cw_tensor b;
    cw_tensor c;
    cw_tensor d;             /* optional, [channels]; floating */
    cw_tensor z;             /* optional; as u */
    cw_tensor delta_bias;    /* optional, [channels]; floating */
    cw_tensor initial_state; /* optional, [sequences or slots, channels, states]; floating, or c64 if a is */

    /* A sequence is a row of the batch unless one of the first two says otherwise. Tokens of no sequence give 0. */
    cw_tensor lengths;           /* optional indices, [batch]: the tokens that count in each row */
    cw_tensor sequence_starts;   /* optional indices, [sequences + 1]: sequences packed into a batch of 1 */
    cw_tensor state_slots;       /* optional indices, [sequences]: the rows of initial_state and last_state */
    cw_tensor has_initial_state; /* optional bool or u8, [sequences]: where false, the sequence starts from 0 */

    cw_tensor out;        /* output; as u; may be exactly u, delta or z */
    cw_tensor y;          /* optional output; as u: the result before the gate */
    cw_tensor last_state; /* optional output; as initial_state, which it may be exactly */
    /* Optional output for the backward pass, [batch, ceil(length / 16), channels, states], contiguous, in a's type:
     * entry j is the state before token 16 j. */
    cw_tensor checkpoints;
    cw_tensor bad_count; /* optional, one i64: gains 1 for each sequence with a bad bound, or a bad or shared slot */

    int64_t padding_slot;  /* default -1; a sequence with this slot, or a negative one, is skipped */
    int32_t softplus;      /* default 0: dt is delta + delta_bias */
    int32_t normalize_b_c; /* default 0; 1 divides each token's b and c by their root mean square (Falcon-Mamba) */
    float epsilon;         /* default 1e-6; added to that mean square */

    /* States from within the sequences, for a prefix cache or for draft tokens. */
    cw_tensor saved_slots;  /* optional indices, [sequences, saves]: rows of saved_states; padding saves nothing */
    cw_tensor saved_tokens; /* optional, as saved_slots, ascending: the tokens before each; by default 1, 2, 3, ... */
    cw_tensor saved_states; /* updated; a pool as initial_state is, which it may be exactly, or exactly last_state */
} cw_selective_scan_args;

static inline void cw_selective_scan_args_init(cw_selective_scan_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->padding_slot = -1;
    args->epsilon = 1e-6F;
}

CW_API cw_status cw_selective_scan_workspace_size(cw_handle handle, const cw_selective_scan_args* args, size_t* bytes);
CW_API cw_status cw_selective_scan(cw_handle handle, const cw_selective_scan_args* args, void* workspace,
                                   size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_selective_scan_explain(cw_handle handle, const cw_selective_scan_args* args, size_t workspace_bytes,
                                           cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(selective_scan)

/* Gradients are written, not added to, and repeat bit for bit. No output may be an input. */
typedef struct cw_selective_scan_backward_args {
    size_t struct_size;
    const char* instance;

    /* As the forward call had them. */
    cw_tensor u;
    cw_tensor delta;
    cw_tensor a;
    cw_tensor b;
    cw_tensor c;
    cw_tensor d;
    cw_tensor z;
    cw_tensor delta_bias;
    cw_tensor initial_state;
    cw_tensor lengths;
    cw_tensor sequence_starts;
    cw_tensor state_slots;
    cw_tensor has_initial_state;

    cw_tensor checkpoints; /* optional: the forward call's; else they are recomputed in the workspace */
    cw_tensor dout;        /* as u */
    cw_tensor dlast_state; /* optional, [sequences, channels, states], whatever the slots */

    /* Outputs, with their inputs' sizes. Those shaped as u have its type; the rest are floating, or c64 if their
     * input is complex and not per token. */
    cw_tensor du;
    cw_tensor ddelta;
    cw_tensor da;
    cw_tensor db;
    cw_tensor dc;
    cw_tensor dd;             /* optional */
    cw_tensor dz;             /* optional; needs z */
    cw_tensor ddelta_bias;    /* optional */
    cw_tensor dinitial_state; /* optional, [sequences, channels, states], whatever the slots */
    cw_tensor out;            /* optional: the forward result, computed again */
    cw_tensor bad_count;

    int64_t padding_slot;
    int32_t softplus;
    int32_t normalize_b_c;
    float epsilon;
} cw_selective_scan_backward_args;

static inline void cw_selective_scan_backward_args_init(cw_selective_scan_backward_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->padding_slot = -1;
    args->epsilon = 1e-6F;
}

CW_API cw_status cw_selective_scan_backward_workspace_size(cw_handle handle,
                                                           const cw_selective_scan_backward_args* args, size_t* bytes);
CW_API cw_status cw_selective_scan_backward(cw_handle handle, const cw_selective_scan_backward_args* args,
                                            void* workspace, size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_selective_scan_backward_explain(cw_handle handle, const cw_selective_scan_backward_args* args,
                                                    size_t workspace_bytes, cw_candidate* candidates, size_t capacity,
                                                    size_t* count);
CW_BIND_OPERATION(selective_scan_backward)

/* One token. "Channels" is one axis, or two: heads, and the channels of a head. Each tensor has its own floating
 * type. */
typedef struct cw_selective_state_update_args {
    size_t struct_size;
    const char* instance;

    cw_tensor state;       /* updated, [batch or slots, channels, states] */
    cw_tensor u;           /* [batch, channels] */
    cw_tensor delta;       /* [batch, channels] */
    cw_tensor a;           /* [channels, states] */
    cw_tensor b;           /* [batch, states] or [batch, groups, states]; groups divide the first axis of channels */
    cw_tensor c;           /* as b */
    cw_tensor d;           /* optional, [channels] */
    cw_tensor z;           /* optional, [batch, channels] */
    cw_tensor delta_bias;  /* optional, [channels] */
    cw_tensor state_slots; /* optional indices, [batch]: the rows of state */

    cw_tensor out; /* output, [batch, channels]; may be exactly u, delta or z */
    cw_tensor
        bad_count; /* optional, one i64: gains 1 for each slot past the end of state, or that a later row has too */

    int64_t padding_slot; /* default -1; a row with this slot, or a negative one, gives 0 and updates nothing */
    int32_t softplus;
    int32_t normalize_b_c;
    float epsilon; /* default 1e-6 */
} cw_selective_state_update_args;

static inline void cw_selective_state_update_args_init(cw_selective_state_update_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->padding_slot = -1;
    args->epsilon = 1e-6F;
}

CW_API cw_status cw_selective_state_update_workspace_size(cw_handle handle, const cw_selective_state_update_args* args,
                                                          size_t* bytes);
CW_API cw_status cw_selective_state_update(cw_handle handle, const cw_selective_state_update_args* args,
                                           void* workspace, size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_selective_state_update_explain(cw_handle handle, const cw_selective_state_update_args* args,
                                                   size_t workspace_bytes, cw_candidate* candidates, size_t capacity,
                                                   size_t* count);
CW_BIND_OPERATION(selective_state_update)

#ifdef __cplusplus
}
#endif
#endif
