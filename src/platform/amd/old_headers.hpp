// What rocPRIM needs when it is built on HIP's headers from before ROCm 5.5, as Debian 12 has them, with a current
// compiler and device libraries. It comes before any of rocPRIM's headers. With a newer ROCm it is empty.
#pragma once

#include <hip/hip_runtime.h>
#include <hip/hip_version.h>

#if HIP_VERSION < 50500000

// That rocPRIM takes RDNA 3 for an older chip, and would use DPP modes that it lacks.
#if defined(__GFX11__) || defined(__GFX12__)
#define ROCPRIM_DISABLE_DPP
#define ROCPRIM_DETAIL_USE_DPP false
#endif

// hip_fp16.h names these two only in functions that nothing here calls, and clang 22 no longer knows them.
#if __clang_major__ >= 20
#define __llvm_amdgcn_rcp_f16 __builtin_amdgcn_rcph
#define __llvm_amdgcn_rcp_2f16(pair) (1 / (pair).data)
#endif

// __syncthreads and __threadfence call this function, which the device libraries no longer have.
extern "C" __device__ inline __attribute__((always_inline)) void
__atomic_work_item_fence(__cl_mem_fence_flags /*memory*/, __memory_order /*order*/, __memory_scope scope) {
    if (scope == __memory_scope_work_group) {
        __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
    } else if (scope == __memory_scope_device) {
        __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent");
    } else {
        __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "");
    }
}

#endif
