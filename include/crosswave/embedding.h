/* Table-batched embedding lookup for inference, on FBGEMM's bytes. See docs/embedding.md.
 *
 * A request has T features and B samples. Bag (t, b) is indices[offsets[t B + b] : offsets[t B + b + 1]]. Index -1 is a
 * pruned row. Tensors marked "index" are i32 or i64, each on its own. The enumerations have FBGEMM's values. */
#ifndef CROSSWAVE_EMBEDDING_H
#define CROSSWAVE_EMBEDDING_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An integer row is an f16 scale, an f16 bias, then unsigned codes from the lowest bits up. */
typedef int32_t cw_row_type;
enum { CW_ROW_FP32 = 0, CW_ROW_FP16 = 1, CW_ROW_INT8 = 2, CW_ROW_INT4 = 3, CW_ROW_INT2 = 4, CW_ROW_FP8 = 6 };

typedef int32_t cw_pooling;
enum { CW_POOLING_SUM = 0, CW_POOLING_MEAN = 1, CW_POOLING_NONE = 2 };

/* Every value but the first means `host_weights`. */
enum { CW_PLACEMENT_DEVICE = 0, CW_PLACEMENT_HOST = 1, CW_PLACEMENT_HOST_CACHED = 2 };

typedef int32_t cw_bad_index;
enum {
    CW_BAD_INDEX_SKIP = 0,     /* it adds nothing */
    CW_BAD_INDEX_ROW_ZERO = 1, /* it becomes 0, and the last offset the number of indices, as in a bounds check */
    CW_BAD_INDEX_STRICT = 2    /* as SKIP; also counts indices in no bag, but for -1, and columns of no feature */
};

typedef int32_t cw_bounds_mode;
enum {
    CW_BOUNDS_FATAL = 0, /* changes nothing; sets `warning` to 1 if anything is out of bounds, else to 0 */
    CW_BOUNDS_WARN = 1,  /* repairs, and sets `warning` to the number of repairs */
    CW_BOUNDS_IGNORE = 2 /* repairs */
};

/* The distance between rows: a row's bytes rounded up to a multiple of `row_alignment`. */
CW_API cw_status cw_embedding_row_bytes(cw_row_type row_type, int64_t dimension, int32_t row_alignment, int64_t* bytes);

/* ---- Bounds check, remapping and pooling of all tables, in one launch ---- */

typedef struct cw_embedding_lookup_args {
    size_t struct_size;
    const char* instance; /* forces an instance by name; null lets the library choose */

    cw_tensor weights;        /* u8 [bytes], contiguous: FBGEMM's dev_weights */
    cw_tensor host_weights;   /* the same, in memory that the device reaches: uvm_weights. One blob may be absent */
    cw_tensor placements;     /* i32 [T]; needed with host_weights or a cache */
    cw_tensor table_offsets;  /* i64 [T]: where each feature's table starts in its blob, in bytes */
    cw_tensor row_types;      /* u8 [T] of cw_row_type */
    cw_tensor column_offsets; /* i32 [T + 1]: the running sum of the dimensions; optional with no pooling */
    cw_tensor rows;           /* optional; i64 [T]: stored rows. Without it a table ends at the next in its blob */

    cw_tensor indices;       /* index [N] */
    cw_tensor offsets;       /* index [T B + 1] */
    cw_tensor index_weights; /* optional; f32 [N]; not used with no pooling */

    /* Pruning, all optional: a hash table or an array, as in the operations below. */
    cw_tensor hash_table;
    cw_tensor remap_array;
    cw_tensor remap_offsets; /* i64 [T + 1], in slots or elements; needed with either */
    cw_tensor original_rows; /* i64 [T]: the bound on an index before it is remapped */

    cw_tensor cache;           /* optional; u8 [slots, bytes]: copies of rows of CW_PLACEMENT_HOST_CACHED tables */
    cw_tensor cache_locations; /* index [N]: each index's slot, or -1; needed with a cache */

    /* Output: f32, f16 or bf16, [B, sum of the dimensions], or [N, D] with no pooling. With u8, each feature's
     * 8-bit codes are followed by an f32 scale and an f32 bias, so there are 8 T, or 8, more columns. */
    cw_tensor out;
    cw_tensor bad_count; /* optional; one i64, to which the call adds the bad indices, bags and features that it met */

    cw_pooling pooling;        /* default sum */
    cw_bad_index bad_index;    /* default skip */
    int32_t row_alignment;     /* default 16 */
    int32_t fp8_exponent_bits; /* 1 to 7; default 4 */
    int32_t fp8_exponent_bias; /* 0 to 120; default 7 */
    int32_t hash_bits;         /* 32 or 64 with a hash table; no default */
} cw_embedding_lookup_args;

static inline void cw_embedding_lookup_args_init(cw_embedding_lookup_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->row_alignment = 16;
    args->fp8_exponent_bits = 4;
    args->fp8_exponent_bias = 7;
}

CW_API cw_status cw_embedding_lookup_workspace_size(cw_handle handle, const cw_embedding_lookup_args* args,
                                                    size_t* bytes);
CW_API cw_status cw_embedding_lookup(cw_handle handle, const cw_embedding_lookup_args* args, void* workspace,
                                     size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_embedding_lookup_explain(cw_handle handle, const cw_embedding_lookup_args* args,
                                             size_t workspace_bytes, cw_candidate* candidates, size_t capacity,
                                             size_t* count);
CW_BIND_OPERATION(embedding_lookup)

/* ---- Pruning: from an original index to a stored row, or -1. A feature with an empty range is not pruned ---- */

typedef struct cw_pruned_hashmap_lookup_args {
    size_t struct_size;
    const char* instance;

    cw_tensor indices;       /* index [N] */
    cw_tensor offsets;       /* index [T B + 1] */
    cw_tensor hash_table;    /* index [slots, 2] of (key, row); an empty slot has the key -1 */
    cw_tensor remap_offsets; /* i64 [T + 1], in slots */
    cw_tensor out;           /* output, index [N]; may be exactly indices */
    int32_t hash_bits;       /* 32 or 64, as when the table was filled; no default */
    cw_tensor bad_count;     /* optional; one i64, to which the call adds the bad indices and features that it met */
} cw_pruned_hashmap_lookup_args;

static inline void cw_pruned_hashmap_lookup_args_init(cw_pruned_hashmap_lookup_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
}

CW_API cw_status cw_pruned_hashmap_lookup_workspace_size(cw_handle handle, const cw_pruned_hashmap_lookup_args* args,
                                                         size_t* bytes);
CW_API cw_status cw_pruned_hashmap_lookup(cw_handle handle, const cw_pruned_hashmap_lookup_args* args, void* workspace,
                                          size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_pruned_hashmap_lookup_explain(cw_handle handle, const cw_pruned_hashmap_lookup_args* args,
                                                  size_t workspace_bytes, cw_candidate* candidates, size_t capacity,
                                                  size_t* count);
CW_BIND_OPERATION(pruned_hashmap_lookup)

/* All of these tensors are in host memory. */
typedef struct cw_pruned_hashmap_insert_args {
    size_t struct_size;

    cw_tensor indices;       /* index [N]: the keys */
    cw_tensor stored_rows;   /* index [N]; a pair whose row is -1 is skipped */
    cw_tensor offsets;       /* index [T B + 1] */
    cw_tensor hash_table;    /* updated; index [slots, 2]; a fresh one is all -1 */
    cw_tensor remap_offsets; /* i64 [T + 1], in slots */
    int32_t hash_bits;       /* 32 or 64; no default. FBGEMM takes the width of its indices */
} cw_pruned_hashmap_insert_args;

static inline void cw_pruned_hashmap_insert_args_init(cw_pruned_hashmap_insert_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
}

/* Runs on the calling thread and needs no device. If it fails, on a full table for one, the table is unchanged. */
CW_API cw_status cw_pruned_hashmap_insert(const cw_pruned_hashmap_insert_args* args);

typedef struct cw_pruned_array_lookup_args {
    size_t struct_size;
    const char* instance;

    cw_tensor indices;       /* index [N] */
    cw_tensor offsets;       /* index [T B + 1] */
    cw_tensor remap_array;   /* index [original rows of all pruned tables] */
    cw_tensor remap_offsets; /* i64 [T + 1], in elements */
    cw_tensor out;           /* output, index [N]; may be exactly indices */
    cw_tensor bad_count;     /* optional; one i64, to which the call adds the bad indices and features that it met */
} cw_pruned_array_lookup_args;

static inline void cw_pruned_array_lookup_args_init(cw_pruned_array_lookup_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
}

CW_API cw_status cw_pruned_array_lookup_workspace_size(cw_handle handle, const cw_pruned_array_lookup_args* args,
                                                       size_t* bytes);
CW_API cw_status cw_pruned_array_lookup(cw_handle handle, const cw_pruned_array_lookup_args* args, void* workspace,
                                        size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_pruned_array_lookup_explain(cw_handle handle, const cw_pruned_array_lookup_args* args,
                                                size_t workspace_bytes, cw_candidate* candidates, size_t capacity,
                                                size_t* count);
CW_BIND_OPERATION(pruned_array_lookup)

/* ---- The bounds check alone, in place ---- */

typedef struct cw_embedding_bounds_check_args {
    size_t struct_size;
    const char* instance;

    cw_tensor rows;          /* i64 [T] */
    cw_tensor indices;       /* updated; index [N]. One that is neither -1 nor a row becomes 0 */
    cw_tensor offsets;       /* updated; index [bags + 1]. They are made to rise, within 0 to N, and to end at N */
    cw_tensor batch_offsets; /* optional; i32 [T + 1]: each feature's first bag, if their batch sizes differ */
    cw_tensor warning;       /* output; one i64; not used by CW_BOUNDS_IGNORE */
    cw_bounds_mode mode;     /* default warn */
} cw_embedding_bounds_check_args;

static inline void cw_embedding_bounds_check_args_init(cw_embedding_bounds_check_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->mode = CW_BOUNDS_WARN;
}

CW_API cw_status cw_embedding_bounds_check_workspace_size(cw_handle handle, const cw_embedding_bounds_check_args* args,
                                                          size_t* bytes);
CW_API cw_status cw_embedding_bounds_check(cw_handle handle, const cw_embedding_bounds_check_args* args,
                                           void* workspace, size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_embedding_bounds_check_explain(cw_handle handle, const cw_embedding_bounds_check_args* args,
                                                   size_t workspace_bytes, cw_candidate* candidates, size_t capacity,
                                                   size_t* count);
CW_BIND_OPERATION(embedding_bounds_check)

/* ---- One table, to and from a row format ---- */

typedef struct cw_embedding_quantize_args {
    size_t struct_size;
    const char* instance;

    cw_tensor values; /* f32, f16 or bf16 [rows, D] */
    cw_tensor table;  /* output; u8 [rows, at least a row's bytes], each row contiguous. Padding becomes zero */

    cw_row_type row_type;      /* default FP32 */
    int32_t fp8_exponent_bits; /* default 4 */
    int32_t fp8_exponent_bias; /* default 7 */
    float fp8_largest;         /* where FP8 saturates, if below the format's largest value; default infinity */
} cw_embedding_quantize_args;

static inline void cw_embedding_quantize_args_init(cw_embedding_quantize_args* args) {
    const uint32_t infinity = 0x7F800000U;
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->fp8_exponent_bits = 4;
    args->fp8_exponent_bias = 7;
    memcpy(&args->fp8_largest, &infinity, sizeof infinity);
}

CW_API cw_status cw_embedding_quantize_workspace_size(cw_handle handle, const cw_embedding_quantize_args* args,
                                                      size_t* bytes);
CW_API cw_status cw_embedding_quantize(cw_handle handle, const cw_embedding_quantize_args* args, void* workspace,
                                       size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_embedding_quantize_explain(cw_handle handle, const cw_embedding_quantize_args* args,
                                               size_t workspace_bytes, cw_candidate* candidates, size_t capacity,
                                               size_t* count);
CW_BIND_OPERATION(embedding_quantize)

typedef struct cw_embedding_dequantize_args {
    size_t struct_size;
    const char* instance;

    cw_tensor table;  /* u8 [rows, at least a row's bytes], each row contiguous */
    cw_tensor values; /* output; f32, f16 or bf16 [rows, D] */

    cw_row_type row_type;      /* default FP32 */
    int32_t fp8_exponent_bits; /* default 4 */
    int32_t fp8_exponent_bias; /* default 7 */
} cw_embedding_dequantize_args;

static inline void cw_embedding_dequantize_args_init(cw_embedding_dequantize_args* args) {
    memset(args, 0, sizeof *args);
    args->struct_size = sizeof *args;
    args->fp8_exponent_bits = 4;
    args->fp8_exponent_bias = 7;
}

CW_API cw_status cw_embedding_dequantize_workspace_size(cw_handle handle, const cw_embedding_dequantize_args* args,
                                                        size_t* bytes);
CW_API cw_status cw_embedding_dequantize(cw_handle handle, const cw_embedding_dequantize_args* args, void* workspace,
                                         size_t workspace_bytes, cw_stream stream);
CW_API cw_status cw_embedding_dequantize_explain(cw_handle handle, const cw_embedding_dequantize_args* args,
                                                 size_t workspace_bytes, cw_candidate* candidates, size_t capacity,
                                                 size_t* count);
CW_BIND_OPERATION(embedding_dequantize)

#ifdef __cplusplus
}
#endif
#endif
