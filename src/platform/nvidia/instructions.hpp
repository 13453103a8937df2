#pragma once

namespace cw {
namespace platform {

constexpr unsigned all_lanes = 0xFFFFFFFFU;

CW_DEVICE uint32_t shared_address(const void* pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The built-in type that moves a T in one instruction. A struct would be copied field by field.
template <class T>
using AccessOf =
    std::conditional_t<alignof(T) == 16, uint4,
                       std::conditional_t<alignof(T) == 8, uint2,
                                          std::conditional_t<alignof(T) == 4, uint32_t,
                                                             std::conditional_t<alignof(T) == 2, uint16_t, uint8_t>>>>;

template <class T>
struct Accesses {
    static constexpr int count = sizeof(T) / sizeof(AccessOf<T>);
    AccessOf<T> parts[count];
};

} // namespace platform

CW_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }

CW_DEVICE void block_sync() { __syncthreads(); }
CW_DEVICE void shared_sync() { __syncthreads(); }
CW_DEVICE void wave_sync() { __syncwarp(); }
CW_DEVICE void device_fence() { __threadfence(); }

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
    platform::Accesses<T> loaded;
    CW_UNROLL
    for (int part = 0; part < loaded.count; ++part) {
        loaded.parts[part] = static_cast<const platform::AccessOf<T>*>(address)[part];
    }
    return bit_cast<T>(loaded);
}

template <class T>
CW_DEVICE void store(void* address, const T& value) {
    const auto stored = bit_cast<platform::Accesses<T>>(value);
    CW_UNROLL
    for (int part = 0; part < stored.count; ++part) {
        static_cast<platform::AccessOf<T>*>(address)[part] = stored.parts[part];
    }
}

CW_DEVICE Chunk load_chunk_or_zero(const void* base, uint32_t offset, bool wanted) {
    return wanted ? load<Chunk>(static_cast<const char*>(base) + offset) : Chunk{};
}

template <class Arch>
CW_DEVICE void copy_chunk_async(void* shared, const void* base, uint32_t offset, bool wanted) {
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
