/* What every operation shares: statuses, element types, the tensor view, the handle and the instance queries.
 *
 * An operation OP is four functions around one struct:
 *   cw_OP_args_init(&args)                                   sets the struct's size and the defaults
 *   cw_OP_workspace_size(handle, &args, &bytes)              what the best instance wants; data pointers may be null
 *   cw_OP(handle, &args, workspace, bytes, stream)           enqueues the work
 *   cw_OP_explain(handle, &args, bytes, out, capacity, &n)   which instance would run, and why the others would not
 *
 * The initialisers are inline so that they only ever write the struct that the caller was compiled with. */
#ifndef CROSSWAVE_CORE_H
#define CROSSWAVE_CORE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define CW_VERSION_MAJOR 0
#define CW_VERSION_MINOR 1
#define CW_VERSION_PATCH 0

#define CW_API __attribute__((visibility("default")))
#define CW_MAX_RANK 8
#define CW_WORKSPACE_ALIGNMENT 256

#ifdef __cplusplus
extern "C" {
#endif

/* Enumerations cross the API as int32_t, so that an unknown value is an error rather than undefined behaviour. */
typedef int32_t cw_status;
enum {
    CW_SUCCESS = 0,
    CW_INVALID_ARGUMENT = 1,    /* the call breaks a rule of the operation */
    CW_UNSUPPORTED = 2,         /* beyond a stated limit, or refused by the instance that was forced */
    CW_WORKSPACE_TOO_SMALL = 3, /* no instance, or not the forced one, fits in the workspace */
    CW_NO_DEVICE = 4,           /* no GPU, or no driver */
    CW_UNSUPPORTED_DEVICE = 5,  /* this build holds no code for the chip */
    CW_DEVICE_ERROR = 6,        /* the vendor's runtime, or the emulator, reported a failure */
    CW_OUT_OF_MEMORY = 7,
    CW_INTERNAL_ERROR = 8
};

typedef int32_t cw_dtype;
enum {
    CW_NONE = 0, /* an absent tensor */
    CW_F16 = 1,
    CW_BF16 = 2,
    CW_F32 = 3,
    CW_F64 = 4,
    CW_C64 = 5,  /* two floats */
    CW_C128 = 6, /* two doubles */
    CW_I8 = 7,
    CW_U8 = 8,
    CW_I32 = 9,
    CW_I64 = 10,
    CW_BOOL = 11,    /* one byte, 0 or not */
    CW_F8_E4M3 = 12, /* OCP */
    CW_F8_E5M2 = 13,
    CW_F8_E4M3_FNUZ = 14, /* gfx942 */
    CW_F8_E5M2_FNUZ = 15
};

typedef int32_t cw_activation;
enum {
    CW_ACTIVATION_NONE = 0,
    CW_ACTIVATION_RELU = 1,
    CW_ACTIVATION_GELU = 2,        /* x (1 + erf(x / sqrt 2)) / 2 */
    CW_ACTIVATION_SILU = 3,        /* x / (1 + exp(-x)) */
    CW_ACTIVATION_GELU_TANH = 4,   /* x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2 */
    CW_ACTIVATION_SQUARED_RELU = 5 /* max(x, 0)^2 */
};

/* Whether a tensor of u8 holds two 4-bit codes in each element, along k. The even one is the low nibble. */
typedef int32_t cw_packing;
enum {
    CW_PACKING_NONE = 0,
    CW_PACKING_E2M1 = 1, /* fp4: 0, 0.5, 1, 1.5, 2, 3, 4 and 6, with the sign in bit 3 */
    CW_PACKING_U4 = 2    /* 0 to 15, less a zero point that defaults to 8 */
};

/* A view of device memory. Strides are in elements and not negative; `data` is aligned to one element.
 * A zeroed cw_tensor is absent. This layout never changes. */
typedef struct cw_tensor {
    void* data;
    cw_dtype dtype;
    int32_t rank;
    int64_t sizes[CW_MAX_RANK];
    int64_t strides[CW_MAX_RANK];
} cw_tensor;

/* A view with the given strides, or a packed row-major one if `strides` is null. */
CW_API cw_tensor cw_make_tensor(const void* data, cw_dtype dtype, int32_t rank, const int64_t* sizes,
                                const int64_t* strides);

/* Bytes of one element; 0 for CW_NONE and unknown values. */
CW_API size_t cw_dtype_size(cw_dtype dtype);
/* "f16", "bf16", ...; null for unknown values. */
CW_API const char* cw_dtype_name(cw_dtype dtype);
CW_API const char* cw_status_name(cw_status status);

CW_API const char* cw_version(void);
/* "cuda", "rocm" or "emu". */
CW_API const char* cw_backend(void);
/* The architectures that this build holds code for, separated by commas. */
CW_API const char* cw_built_architectures(void);

/* Why this thread's latest failed call failed. Valid until its next failure. */
CW_API const char* cw_last_error(void);
/* The instance that this thread's latest successful operation ran; "" if it had nothing to do. */
CW_API const char* cw_last_instance(void);
/* The problem of this thread's latest successful cw_OP_explain, as the log and a tuning file name it. Valid until its
 * next one. */
CW_API const char* cw_explained_problem(void);

/* A hipStream_t or cudaStream_t; null is the default stream. */
typedef void* cw_stream;

/* One device. A handle never changes, so any number of threads may share it. */
typedef struct cw_handle_state* cw_handle;

/* Owned by the handle. Later releases may add fields at the end. */
typedef struct cw_device_info {
    const char* name;
    const char* architecture; /* "gfx942", "sm_90", ... */
    int32_t index;            /* -1 for an offline handle */
    int32_t compute_units;
    int32_t wave_size;
    int32_t shared_memory_bytes; /* the most that one block may use */
    int64_t last_level_cache_bytes;
    int64_t memory_bytes;
} cw_device_info;

CW_API cw_status cw_device_count(int32_t* count);
/* Both kinds of handle read the file that CROSSWAVE_TUNING_FILE names, and fail if it is damaged or for other cards. */
CW_API cw_status cw_create(cw_handle* handle, int32_t device_index);
/* A handle for a device that is only described. It answers every query, needs no GPU, and runs nothing. */
CW_API cw_status cw_create_offline(cw_handle* handle, const char* architecture, int32_t compute_units,
                                   int32_t shared_memory_bytes);
CW_API void cw_destroy(cw_handle handle);
/* Null for a null handle. */
CW_API const cw_device_info* cw_get_device_info(cw_handle handle);

/* The list functions write at most `capacity` entries and set `*count` to how many there are.
 * The strings live as long as the library. */
CW_API cw_status cw_list_operations(const char** names, size_t capacity, size_t* count);
CW_API cw_status cw_list_instances(cw_handle handle, const char* operation, const char** names, size_t capacity,
                                   size_t* count);

/* One instance's answer to one problem. This layout never changes. */
typedef struct cw_candidate {
    const char* instance;
    const char* refusal; /* null if the instance can run the problem in the given workspace */
    size_t workspace_bytes;
    double cost;      /* the selector's estimate, which only orders the candidates; it is not a timing */
    int32_t selected; /* 1 for the instance that the call would run */
} cw_candidate;

#ifdef __cplusplus
}

namespace crosswave {
template <class Args>
struct Operation;
}

/* Tells crosswave.hpp which functions belong to an argument struct. */
#define CW_BIND_OPERATION(op)                                                                                          \
    extern "C++" {                                                                                                     \
    template <>                                                                                                        \
    struct crosswave::Operation<cw_##op##_args> {                                                                      \
        static constexpr const char* name = #op;                                                                       \
        static constexpr auto init = cw_##op##_args_init;                                                              \
        static constexpr auto workspace_size = cw_##op##_workspace_size;                                               \
        static constexpr auto run = cw_##op;                                                                           \
        static constexpr auto explain = cw_##op##_explain;                                                             \
    };                                                                                                                 \
    }
#else
#define CW_BIND_OPERATION(op)
#endif
#endif
