/* Recurrences whose state is a matrix for each head, and their gradients. See docs/recurrent.md.
 *
 * SSD (Mamba-2)                                      The gated delta rule, and KDA
 *   s[t]   = clamp(softplus(dt[t] + dt_bias))          S      = exp(g[t]) S
 *   S      = exp(s[t] a) S + s[t] x[t] b[t]'           S      = S + k[t] beta[t] (v[t] - S' k[t])'
 *   out[t] = (S c[t] + d x[t]) silu(z[t])              out[t] = scale S' q[t]
 *
 * The state and all sums are f32. "Floating" is f16, bf16 or f32; an index is i32 or i64. Layouts are strides.
 * Gradients are written, not added to, and repeat bit for bit. */
#ifndef CROSSWAVE_RECURRENT_H
#define CROSSWAVE_RECURRENT_H

#include <math.h>

#include "core.h"

/* Of either side of a head's state. */
#define CW_RECURRENT_MAX_SIZE 256

#ifdef __cplusplus
extern "C" {
#endif

typedef struct cw_ssd_args {
    size_t struct_size;
    const char* instance; /* forces an instance by name; null lets the library choose */

    cw_tensor x;             /* [batch, length, heads, size]; floating */
    cw_tensor dt;            /* [batch, length, heads]; floating */
    cw_tensor a;             /* [heads]; floating */
    cw_tensor b;             /* [batch, length, groups, states], in x's type; groups divide the heads */
    cw_tensor c;             /* as b */
    cw_tensor d;             /* optional, [heads] or [heads, size]; floating */
    cw_tensor z;             /* optional; as x */
    cw_tensor dt_bias;       /* optional, [heads]; floating */
    cw_tensor initial_state; /* optional, [sequences or slots, heads, size, states]; floating */

    /* A sequence is a row of the batch unless one of the first two says otherwise. Tokens of no sequence give 0. */
    cw_tensor lengths;           /* optional indices, [batch]: the tokens that count in each row */
    cw_tensor sequence_starts;   /* optional indices, [sequences + 1]: sequences packed into a batch of 1 */
    cw_tensor sequence_ids;      /* optional indices, [batch, length]: where the id changes, the state becomes 0 */
    cw_tensor state_slots;       /* optional indices, [sequences]: the rows of initial_state and last_state */
    cw_tensor has_initial_state; /* optional bool or u8, [sequences]: where false, the sequence starts from 0 */

    cw_tensor out;        /* output; as x */
    cw_tensor last_state; /* optional output; as initial_state, which it may be exactly */
    cw_tensor bad_count;  /* optional, one i64: gains 1 for each sequence with a bad bound, slot or save */

    /* States from within the sequences, for a prefix cache or for draft tokens. */
    cw_tensor saved_slots;  /* optional indices, [sequences, saves]: rows of saved_states; padding saves nothing */
    cw_tensor saved_tokens; /* optional, as saved_slots, ascending: the tokens before each; by default 1, 2, 3, ... */
    cw_tensor saved_states; /* updated; a pool as initial_state is, which it may be exactly, or exactly last_state */

    int64_t padding_slot; /* default -1; a sequence with this slot, or a negative one, is skipped */
    int32_t softplus;     /* default 0: s is dt + dt_bias, clamped */
    float dt_min;         /* the clamp; by default there is none */
    float dt_max;
} cw_ssd_args;

static inline void cw_ssd_args_init(cw_ssd_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->padding_slot = -1;
    args->dt_min = -INFINITY;
    args->dt_max = INFINITY;
}

CW_API cw_status cw_ssd_workspace_size(cw_handle handle, const cw_ssd_args* args, size_t* bytes);
CW_API cw_status cw_ssd(cw_handle handle, const cw_ssd_args* args, void* workspace, size_t workspace_bytes,
                        cw_stream stream);
CW_API cw_status cw_ssd_explain(cw_handle handle, const cw_ssd_args* args, size_t workspace_bytes,
                                cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(ssd)

typedef struct cw_ssd_backward_args {
    size_t struct_size;
    const char* instance;

    /* As the forward call had them. */
    cw_tensor x;
    cw_tensor dt;
    cw_tensor a;
    cw_tensor b;
    cw_tensor c;
    cw_tensor d;
    cw_tensor z;
    cw_tensor dt_bias;
    cw_tensor initial_state;
    cw_tensor lengths;
    cw_tensor sequence_starts;
    cw_tensor sequence_ids;
    cw_tensor state_slots;
    cw_tensor has_initial_state;

    cw_tensor dout;        /* as x */
    cw_tensor dlast_state; /* optional, [sequences, heads, size, states], whatever the slots */

    /* Outputs, with their inputs' sizes. dx and dz have x's type; the rest are floating. */
    cw_tensor dx;
    cw_tensor ddt;
    cw_tensor da;
    cw_tensor db;
    cw_tensor dc;
    cw_tensor dd;             /* optional; needs d */
    cw_tensor dz;             /* optional; needs z */
    cw_tensor ddt_bias;       /* optional */
    cw_tensor dinitial_state; /* optional; as dlast_state */
    cw_tensor bad_count;

    int64_t padding_slot;
    int32_t softplus;
    float dt_min;
    float dt_max;
} cw_ssd_backward_args;

static inline void cw_ssd_backward_args_init(cw_ssd_backward_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->padding_slot = -1;
    args->dt_min = -INFINITY;
    args->dt_max = INFINITY;
}

CW_API cw_status cw_ssd_backward_workspace_size(cw_handle handle, const cw_ssd_backward_args* args, size_t* bytes);
CW_API cw_status cw_ssd_backward(cw_handle handle, const cw_ssd_backward_args* args, void* workspace,
                                 size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_ssd_backward_explain(cw_handle handle, const cw_ssd_backward_args* args, size_t workspace_bytes,
                                         cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(ssd_backward)

/* Any length: a prompt, one decoded token, or a few drafts. */
typedef struct cw_delta_rule_args {
    size_t struct_size;
    const char* instance;

    cw_tensor q; /* [batch, length, groups, key size]; floating; groups divide the heads */
    cw_tensor k; /* as q */
    cw_tensor v; /* [batch, length, heads, value size], in q's type */
    /* Optional log decays; floating. [batch, length, heads], or for KDA [batch, length, heads, key size]. */
    cw_tensor g;
    cw_tensor beta; /* optional, [batch, length, heads]; floating. By default 1 */
    /* Optional, [heads]; floating. With it the log decay is -exp(a_log) softplus(g + dt_bias), or if there is a
     * lower_bound, lower_bound sigmoid(exp(a_log) (g + dt_bias)). */
    cw_tensor a_log;
    cw_tensor dt_bias;       /* optional, [heads], or for KDA [heads, key size]; floating; needs a_log */
    cw_tensor initial_state; /* optional, [sequences or slots, heads, key size, value size]; floating */

    /* As in cw_ssd_args. */
    cw_tensor lengths;
    cw_tensor sequence_starts;
    cw_tensor sequence_ids;
    cw_tensor state_slots;
    cw_tensor has_initial_state;

    cw_tensor out; /* output; as v */
    cw_tensor last_state;
    cw_tensor bad_count;
    cw_tensor saved_slots;
    cw_tensor saved_tokens;
    cw_tensor saved_states;

    int64_t padding_slot;
    int32_t normalize_q_k; /* default 0; 1 divides each q and k by sqrt(the sum of its squares + 1e-6) */
    float scale;           /* default NaN, which stands for 1 / sqrt(key size) */
    float lower_bound;     /* negative, or by default 0 for none; needs a_log */
    float beta_limit;      /* default 0: beta is as given. Else beta is beta_limit sigmoid(beta) */
} cw_delta_rule_args;

static inline void cw_delta_rule_args_init(cw_delta_rule_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->padding_slot = -1;
    args->scale = NAN;
}

CW_API cw_status cw_delta_rule_workspace_size(cw_handle handle, const cw_delta_rule_args* args, size_t* bytes);
CW_API cw_status cw_delta_rule(cw_handle handle, const cw_delta_rule_args* args, void* workspace,
                               size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_delta_rule_explain(cw_handle handle, const cw_delta_rule_args* args, size_t workspace_bytes,
                                       cw_candidate* candidates, size_t capacity, size_t* count);
CW_BIND_OPERATION(delta_rule)

typedef struct cw_delta_rule_backward_args {
    size_t struct_size;
    const char* instance;

    /* As the forward call had them. */
    cw_tensor q;
    cw_tensor k;
    cw_tensor v;
    cw_tensor g;
    cw_tensor beta;
    cw_tensor a_log;
    cw_tensor dt_bias;
    cw_tensor initial_state;
    cw_tensor lengths;
    cw_tensor sequence_starts;
    cw_tensor sequence_ids;
    cw_tensor state_slots;
    cw_tensor has_initial_state;

    cw_tensor dout;        /* as v */
    cw_tensor dlast_state; /* optional, [sequences, heads, key size, value size], whatever the slots */

    /* Outputs, with their inputs' sizes. dv has v's type; the rest are floating. Each optional one needs its input. */
    cw_tensor dq;
    cw_tensor dk;
    cw_tensor dv;
    cw_tensor dg;             /* optional */
    cw_tensor dbeta;          /* optional */
    cw_tensor da_log;         /* optional */
    cw_tensor ddt_bias;       /* optional */
    cw_tensor dinitial_state; /* optional, whether or not there is an initial state; as dlast_state */
    cw_tensor bad_count;

    int64_t padding_slot;
    int32_t normalize_q_k;
    float scale;
    float lower_bound;
    float beta_limit;
} cw_delta_rule_backward_args;

static inline void cw_delta_rule_backward_args_init(cw_delta_rule_backward_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->padding_slot = -1;
    args->scale = NAN;
}

CW_API cw_status cw_delta_rule_backward_workspace_size(cw_handle handle, const cw_delta_rule_backward_args* args,
                                                       size_t* bytes);
CW_API cw_status cw_delta_rule_backward(cw_handle handle, const cw_delta_rule_backward_args* args, void* workspace,
                                        size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_delta_rule_backward_explain(cw_handle handle, const cw_delta_rule_backward_args* args,
                                                size_t workspace_bytes, cw_candidate* candidates, size_t capacity,
                                                size_t* count);
CW_BIND_OPERATION(delta_rule_backward)

#ifdef __cplusplus
}
#endif
#endif
