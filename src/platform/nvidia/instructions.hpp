#pragma once

#include "platform/device/access.hpp"

namespace cw {
namespace platform {

constexpr unsigned all_lanes = 0xFFFFFFFFU;

CW_DEVICE uint32_t shared_address(const void* pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// CUDA's atomics take the long long types, which int64_t is not.
template <class T>
using Atomic = std::conditional_t<std::is_same_v<T, int64_t>, long long,
                                  std::conditional_t<std::is_same_v<T, uint64_t>, unsigned long long, T>>;

} // namespace platform

template <Features Wanted>
CW_DEVICE bool chip_has() {
    return platform::compiling_for<having<Wanted>>;
}

CW_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }

CW_DEVICE void block_sync() { __syncthreads(); }
CW_DEVICE void shared_sync() { __syncthreads(); }

template <class Work>
CW_DEVICE void shared_sync_beside(const Work& work) {
    shared_sync();
    work();
}

CW_DEVICE void wave_sync() { __syncwarp(); }

CW_DEVICE uint32_t shuffle_word(uint32_t value, int source_lane) {
    return __shfl_sync(platform::all_lanes, value, source_lane);
}

template <int Mask>
CW_DEVICE uint32_t shuffle_word_xor(uint32_t value) {
    return __shfl_xor_sync(platform::all_lanes, value, Mask);
}

CW_DEVICE uint64_t ballot(bool predicate) { return __ballot_sync(platform::all_lanes, predicate); }

CW_DEVICE int wave_uniform(int value) { return __shfl_sync(platform::all_lanes, value, 0); }

template <class T>
CW_DEVICE T atomic_add(T* address, T value) {
    if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
        return atomicAdd(reinterpret_cast<unsigned long long*>(address), static_cast<unsigned long long>(value));
    } else {
        return atomicAdd(address, value);
    }
}

template <class T>
CW_DEVICE T atomic_max(T* address, T value) {
    return atomicMax(reinterpret_cast<platform::Atomic<T>*>(address), value);
}

template <class T>
CW_DEVICE T atomic_or(T* address, T value) {
    return atomicOr(reinterpret_cast<platform::Atomic<std::make_unsigned_t<T>>*>(address), value);
}

#define CW_APPROXIMATION(name, instruction)                                                                            \
    CW_DEVICE float name(float value) {                                                                                \
        float result;                                                                                                  \
        asm(instruction ".approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));                                        \
        return result;                                                                                                 \
    }
CW_APPROXIMATION(fast_exp2, "ex2")
CW_APPROXIMATION(fast_log2, "lg2")
CW_APPROXIMATION(fast_reciprocal, "rcp")
CW_APPROXIMATION(fast_rsqrt, "rsqrt")
#undef CW_APPROXIMATION

template <int B0, int B1, int B2, int B3>
CW_DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high) {
    return __byte_perm(low, high, B0 | B1 << 4 | B2 << 8 | B3 << 12);
}

template <class T>
CW_DEVICE T load(const void* address) {
    return platform::load_parts<T>(address, [](const auto* part) { return *part; });
}

template <class T>
CW_DEVICE void store(void* address, const T& value) {
    platform::store_parts(address, value, [](auto* part, auto bits) { *part = bits; });
}

template <class T>
CW_DEVICE T load_constant(const void* address) {
    return platform::load_parts<T>(address, [](const auto* part) { return __ldg(part); });
}

template <class T>
CW_DEVICE T load_streaming(const void* address) {
    return platform::load_parts<T>(address, [](const auto* part) { return __ldcs(part); });
}

template <class T>
CW_DEVICE void store_streaming(void* address, const T& value) {
    platform::store_parts(address, value, [](auto* part, auto bits) { __stcs(part, bits); });
}

CW_DEVICE Chunk load_chunk_or_zero(const void* base, uint32_t offset, bool wanted) {
    return wanted ? load<Chunk>(static_cast<const char*>(base) + offset) : Chunk{};
}

template <class Arch, bool Streaming>
CW_DEVICE void copy_chunk_async(void* shared, const void* base, uint32_t offset, bool wanted) {
    if constexpr (Streaming) {
        uint64_t policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
        asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(
                         platform::shared_address(shared)),
                     "l"(static_cast<const char*>(base) + offset), "r"(wanted ? 16 : 0), "l"(policy)
                     : "memory");
        return;
    }
    asm volatile("{ .reg .pred skip; setp.eq.s32 skip, %2, 0;\n"
                 "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, skip; }" ::"r"(platform::shared_address(shared)),
                 "l"(static_cast<const char*>(base) + offset), "r"(int{wanted})
                 : "memory");
}

template <class Arch>
CW_DEVICE void commit_async_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <class Arch, int PendingGroups>
CW_DEVICE void wait_async_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PendingGroups) : "memory");
}

CW_DEVICE void schedule_fence() {}

} // namespace cw
