// Compiler builtins rather than HIP's device functions, whose headers differ between ROCm 5, 6 and 7.
#pragma once

#include "platform/device/access.hpp"

namespace cw {
namespace platform {

// By name, as the builtin for it is newer than ROCm 6's compiler.
__device__ Chunk buffer_load_chunk(Chunk descriptor, uint32_t lane_offset, uint32_t wave_offset,
                                   int cache_policy) __asm("llvm.amdgcn.raw.buffer.load.v4i32");

using LdsPointer = __attribute__((address_space(3))) void*;
__device__ void buffer_load_to_lds(Chunk descriptor, LdsPointer destination, int bytes, uint32_t lane_offset,
                                   uint32_t wave_offset, int constant_offset,
                                   int cache_policy) __asm("llvm.amdgcn.raw.buffer.load.lds");

// Its length is `window_bytes`, and the hardware answers a read beyond that with zeros.
CW_DEVICE Chunk window_at(const void* base) {
    constexpr uint32_t raw_words = compiling_for<wave64_targets> ? 0x00020000U : 0x31014000U;
    const auto address = reinterpret_cast<uintptr_t>(base);
    return Chunk{static_cast<uint32_t>(wave_uniform(static_cast<int>(address))),
                 static_cast<uint32_t>(wave_uniform(static_cast<int>(address >> 32))) & 0xFFFFU, window_bytes,
                 raw_words};
}

// A fence asks for this wait too. But clang 19 drops that one at the top of a loop if nothing is pending on the way in,
// although something is on the way round.
CW_DEVICE void await_lds() {
#if defined(__GFX12__)
    asm volatile("s_wait_dscnt 0" ::: "memory");
#else
    __builtin_amdgcn_s_waitcnt(compiling_for<having<feature::wmma>> ? 0xFC07 : 0xC07F); // lgkmcnt(0)
#endif
}

CW_DEVICE void barrier_between_fences() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    await_lds();
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

} // namespace platform

template <Features Wanted>
CW_DEVICE bool chip_has() {
    return platform::compiling_for<having<Wanted>>;
}

CW_DEVICE int thread_index() { return static_cast<int>(__builtin_amdgcn_workitem_id_x()); }

CW_DEVICE void block_sync() { platform::barrier_between_fences(); }

CW_DEVICE void shared_sync() {
    // A block's fence would wait for direct loads, and on RDNA for all global loads. Elsewhere it leaves them alone.
    if constexpr (platform::compiling_for<having<feature::direct_loads>>) {
        asm volatile("" ::: "memory");
        platform::await_lds();
        __builtin_amdgcn_s_barrier();
        asm volatile("" ::: "memory");
    } else if constexpr (platform::compiling_for<having<feature::split_barriers>>) {
        shared_sync_beside([] {});
    } else if constexpr (platform::compiling_for<having<feature::doubled_wmma>>) {
        asm volatile("s_waitcnt lgkmcnt(0)\n\ts_barrier" ::: "memory");
    } else {
        platform::barrier_between_fences();
    }
}

template <class Work>
CW_DEVICE void shared_sync_beside(const Work& work) {
    if constexpr (platform::compiling_for<having<feature::split_barriers>>) {
        asm volatile("s_wait_dscnt 0\n\ts_barrier_signal -1" ::: "memory");
        work();
        asm volatile("s_barrier_wait -1" ::: "memory");
    } else {
        shared_sync();
        work();
    }
}

CW_DEVICE void wave_sync() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

CW_DEVICE uint32_t shuffle_word(uint32_t value, int source_lane) {
    return __builtin_amdgcn_ds_bpermute(source_lane << 2, static_cast<int>(value));
}

template <int Mask>
CW_DEVICE uint32_t shuffle_word_xor(uint32_t value) {
    const auto word = static_cast<int>(value);
    if constexpr (Mask < 4) {
        // Within four lanes DPP does it in the vector unit, with no trip through the LDS crossbar.
        constexpr int permutation = Mask | (1 ^ Mask) << 2 | (2 ^ Mask) << 4 | (3 ^ Mask) << 6;
        return __builtin_amdgcn_mov_dpp(word, permutation, 0xF, 0xF, true);
    } else if constexpr (Mask < 32) {
        return __builtin_amdgcn_ds_swizzle(word, Mask << 10 | 0x1F);
    } else {
        return shuffle_word(value, (thread_index() & 63) ^ Mask);
    }
}

CW_DEVICE uint64_t ballot(bool predicate) {
#if defined(__GFX9__)
    return __builtin_amdgcn_ballot_w64(predicate);
#else
    return __builtin_amdgcn_ballot_w32(predicate);
#endif
}

CW_DEVICE int wave_uniform(int value) { return __builtin_amdgcn_readfirstlane(value); }

template <class T>
CW_DEVICE T atomic_add(T* address, T value) {
    return __hip_atomic_fetch_add(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

template <class T>
CW_DEVICE T atomic_max(T* address, T value) {
    return __hip_atomic_fetch_max(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

template <class T>
CW_DEVICE T atomic_or(T* address, T value) {
    return __hip_atomic_fetch_or(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

CW_DEVICE float fast_exp2(float value) { return __builtin_amdgcn_exp2f(value); }
CW_DEVICE float fast_log2(float value) { return __builtin_amdgcn_logf(value); }
CW_DEVICE float fast_reciprocal(float value) { return __builtin_amdgcn_rcpf(value); }
CW_DEVICE float fast_rsqrt(float value) { return __builtin_amdgcn_rsqf(value); }

template <int B0, int B1, int B2, int B3>
CW_DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high) {
    return __builtin_amdgcn_perm(high, low, B0 | B1 << 8 | B2 << 16 | B3 << 24);
}

template <class T>
CW_DEVICE T load(const void* address) {
    return *static_cast<const T*>(address);
}

template <class T>
CW_DEVICE void store(void* address, const T& value) {
    *static_cast<T*>(address) = value;
}

template <class T>
CW_DEVICE T load_constant(const void* address) {
    return load<T>(address);
}

template <class T>
CW_DEVICE T load_streaming(const void* address) {
    return platform::load_parts<T>(address, [](const auto* part) { return __builtin_nontemporal_load(part); });
}

template <class T>
CW_DEVICE void store_streaming(void* address, const T& value) {
    platform::store_parts(address, value, [](auto* part, auto bits) { __builtin_nontemporal_store(bits, part); });
}

CW_DEVICE Chunk load_chunk_or_zero(const void* base, uint32_t offset, bool wanted) {
    return platform::buffer_load_chunk(platform::window_at(base), wanted ? offset : window_bytes, 0, 0);
}

template <class Arch>
CW_DEVICE void load_chunk_directly(void* shared, const void* base, uint32_t offset) {
    // Only a C cast may change the address space.
    platform::buffer_load_to_lds(platform::window_at(base), (platform::LdsPointer)shared, chunk_bytes, offset, 0, 0, 0);
}

template <class Arch, int PendingLoads>
CW_DEVICE void wait_direct_loads() {
    static_assert(PendingLoads < 64);
    __builtin_amdgcn_s_waitcnt(0x0F70 | PendingLoads % 16 | PendingLoads / 16 << 14); // vmcnt alone
}

CW_DEVICE void schedule_fence() { __builtin_amdgcn_sched_barrier(0); }

} // namespace cw
