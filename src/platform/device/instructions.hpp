// The device side of a back end: one thin wrapper an instruction. This file is the contract; amd/, nvidia/ and
// emulator/ define it. Matrix instructions are declared in matrix_instructions.hpp.
#pragma once

#include "platform/chips/built_targets.hpp"
#include "platform/numbers/number.hpp"

namespace cw {

// Whether the running chip has these features. On a GPU it is a constant, and the other branch is not compiled.
template <Features Wanted>
CW_DEVICE bool chip_has();

// Blocks are one-dimensional.
CW_DEVICE int thread_index();

// A barrier for the block, which orders its accesses to shared and to global memory.
CW_DEVICE void block_sync();
// The same for shared memory alone: global loads stay in flight across it.
CW_DEVICE void shared_sync();
// The same, and then `work`, which touches only registers. Where barriers are split it runs while other waves arrive.
template <class Work>
CW_DEVICE void shared_sync_beside(const Work& work);
// Orders shared-memory accesses among the lanes of one wave.
CW_DEVICE void wave_sync();

// Every lane of the wave that has not returned must make the same wave call together.
CW_DEVICE uint32_t shuffle_word(uint32_t value, int source_lane);
template <int Mask>
CW_DEVICE uint32_t shuffle_word_xor(uint32_t value);
CW_DEVICE uint64_t ballot(bool predicate);
// Tells the compiler that all lanes hold this value, so that it may live in a scalar register.
CW_DEVICE int wave_uniform(int value);

// Relaxed, on global or shared memory. Each returns the old value.
template <class T>
CW_DEVICE T atomic_add(T* address, T value);
template <class T>
CW_DEVICE T atomic_max(T* address, T value);
template <class T>
CW_DEVICE T atomic_or(T* address, T value);

// One hardware instruction each, good to about one part in 2^22. Subnormals may read and come out as zero.
CW_DEVICE float fast_exp2(float value);
CW_DEVICE float fast_log2(float value);
CW_DEVICE float fast_reciprocal(float value);
CW_DEVICE float fast_rsqrt(float value);

// Byte i of the result is byte `Bi` of the eight that `low` and `high` make.
template <int B0, int B1, int B2, int B3>
CW_DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high);

// One access of sizeof(T) bytes, whose address must be aligned to T.
template <class T>
CW_DEVICE T load(const void* address);
template <class T>
CW_DEVICE void store(void* address, const T& value);
// Global memory that nothing writes during the launch: the compiler may move the load above earlier stores.
template <class T>
CW_DEVICE T load_constant(const void* address);
// Global memory that is touched once, and should be the first to leave the caches.
template <class T>
CW_DEVICE T load_streaming(const void* address);
template <class T>
CW_DEVICE void store_streaming(void* address, const T& value);

// The chunk at a wave-uniform base plus a lane's byte offset within the window, or zeros if it is not `wanted`.
// On AMD this is a buffer load, which needs no branch and no 64-bit lane arithmetic.
constexpr uint32_t window_bytes = 0x80000000U;
CW_DEVICE Chunk load_chunk_or_zero(const void* base, uint32_t offset, bool wanted);

// NVIDIA's cp.async: the same access, straight to shared memory. It is complete once its group is waited for.
template <class Arch, bool Streaming = false>
CW_DEVICE void copy_chunk_async(void* shared, const void* base, uint32_t offset, bool wanted);
template <class Arch>
CW_DEVICE void commit_async_copies();
template <class Arch, int PendingGroups>
CW_DEVICE void wait_async_copies();

// gfx950's direct load. The whole wave gives one `shared`, after which the lanes' chunks land in turn. An offset beyond
// the window gives zeros. Loads finish in order.
template <class Arch>
CW_DEVICE void load_chunk_directly(void* shared, const void* base, uint32_t offset);
template <class Arch, int PendingLoads>
CW_DEVICE void wait_direct_loads();

// AMD's instruction scheduler moves nothing across this point. It does nothing elsewhere.
CW_DEVICE void schedule_fence();

} // namespace cw

// The host sources of a GPU build also get the emulator's definitions, which they parse but never call.
#if defined(__HIP__)
#include "platform/amd/instructions.hpp"
#elif defined(__CUDACC__)
#include "platform/nvidia/instructions.hpp"
#else
#include "platform/emulator/instructions.hpp"
#endif
