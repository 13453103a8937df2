#pragma once

#include <atomic>
#include <cmath>
#include <cstring>

#include "platform/emulator/machine.hpp"

namespace cw {

template <Features Wanted>
bool chip_has() {
    return (emulator::running_chip().features & Wanted) == Wanted;
}

inline int thread_index() { return emulator::running_thread; }

inline void block_sync() { emulator::barrier(); }
inline void shared_sync() { emulator::barrier(); }

template <class Work>
void shared_sync_beside(const Work& work) {
    shared_sync();
    work();
}

namespace emulator {

void wave_sync();
uint32_t shuffle(uint32_t value, int source_lane);
uint64_t ballot(bool predicate);
int wave_uniform(int value);
void start_direct_load(void* shared, const void* source);

inline int running_lane() { return running_thread % running_chip().wave_size; }

inline float flush_subnormal(float value) { return std::abs(value) < 0x1p-126F ? std::copysign(0.0F, value) : value; }

} // namespace emulator

inline void wave_sync() { emulator::wave_sync(); }

inline uint32_t shuffle_word(uint32_t value, int source_lane) { return emulator::shuffle(value, source_lane); }

template <int Mask>
uint32_t shuffle_word_xor(uint32_t value) {
    return emulator::shuffle(value, emulator::running_lane() ^ Mask);
}

inline uint64_t ballot(bool predicate) { return emulator::ballot(predicate); }

inline int wave_uniform(int value) { return emulator::wave_uniform(value); }

template <class T>
T atomic_add(T* address, T value) {
    return std::atomic_ref<T>(*address).fetch_add(value);
}

template <class T>
T atomic_or(T* address, T value) {
    return std::atomic_ref<T>(*address).fetch_or(value);
}

template <class T>
T atomic_max(T* address, T value) {
    const std::atomic_ref<T> shared(*address);
    T old = shared.load();
    while (old < value && !shared.compare_exchange_weak(old, value)) continue;
    return old;
}

inline float fast_exp2(float value) { return emulator::flush_subnormal(std::exp2(value)); }
inline float fast_log2(float value) { return std::log2(emulator::flush_subnormal(value)); }
inline float fast_reciprocal(float value) { return emulator::flush_subnormal(1 / emulator::flush_subnormal(value)); }
inline float fast_rsqrt(float value) { return 1 / std::sqrt(emulator::flush_subnormal(value)); }

template <int B0, int B1, int B2, int B3>
uint32_t pick_bytes(uint32_t low, uint32_t high) {
    const auto bytes = bit_cast<Vector<uint8_t, 8>>(Vector<uint32_t, 2>{low, high});
    return bit_cast<uint32_t>(Vector<uint8_t, 4>{bytes[B0], bytes[B1], bytes[B2], bytes[B3]});
}

template <class T>
T load(const void* address) {
    emulator::require_alignment(address, alignof(T));
    T value;
    std::memcpy(&value, address, sizeof value);
    return value;
}

template <class T>
void store(void* address, const T& value) {
    emulator::require_alignment(address, alignof(T));
    std::memcpy(address, &value, sizeof value);
}

template <class T>
T load_constant(const void* address) {
    return load<T>(address);
}

template <class T>
T load_streaming(const void* address) {
    return load<T>(address);
}

template <class T>
void store_streaming(void* address, const T& value) {
    store(address, value);
}

namespace emulator {

inline const char* in_window(const void* base, uint32_t offset) {
    if (offset >= window_bytes) fault("the offset %u is outside a load's window of 2 GiB", offset);
    return static_cast<const char*>(base) + offset;
}

} // namespace emulator

inline Chunk load_chunk_or_zero(const void* base, uint32_t offset, bool wanted) {
    return wanted ? load<Chunk>(emulator::in_window(base, offset)) : Chunk{};
}

template <class Arch, bool Streaming>
void copy_chunk_async(void* shared, const void* base, uint32_t offset, bool wanted) {
    emulator::require_features(feature::async_copy, "cp.async");
    emulator::start_copy(shared, wanted ? emulator::in_window(base, offset) : nullptr);
}

template <class Arch>
void commit_async_copies() {
    emulator::commit_copies();
}

template <class Arch, int PendingGroups>
void wait_async_copies() {
    emulator::wait_copies(PendingGroups);
}

template <class Arch>
void load_chunk_directly(void* shared, const void* base, uint32_t offset) {
    emulator::start_direct_load(shared, offset < window_bytes ? emulator::in_window(base, offset) : nullptr);
}

template <class Arch, int PendingLoads>
void wait_direct_loads() {
    emulator::wait_copies(PendingLoads);
}

inline void schedule_fence() {}

} // namespace cw
