// The rest are defined in barriers.cpp and wgmma.cpp.
#pragma once

namespace cw {
namespace emulator {

struct WgmmaOperands {
    void* sums;
    int columns;
    uint64_t a;
    const void* a_registers; // in place of that descriptor
    uint64_t b;
    bool transposes_a;
    bool transposes_b;
    bool accumulate;
};

template <class A, class B>
void resolve_wgmma(Lanes lanes);
void wait_for_products(int pending_groups);
void wait_for_stores(int pending);
void arrive_at_named_barrier(int name, int threads, bool waits);

} // namespace emulator

inline bool elect_one() { return emulator::running_lane() == 0; }
inline void publish_barriers() {}
inline void fence_for_async_reads() {}
inline void prefetch_tensor_map(const TensorMap& /*map*/) {}

template <int Pending>
void wait_tma_stores() {
    emulator::wait_for_stores(Pending);
}

template <int Count>
void shrink_registers() {}
template <int Count>
void grow_registers() {}

template <int Threads>
void group_sync(int name) {
    emulator::arrive_at_named_barrier(name, Threads, true);
}

template <int Threads>
void group_arrive(int name) {
    emulator::arrive_at_named_barrier(name, Threads, false);
}

inline void atomic_add_chunk(float* global, Floats4 values) {
    emulator::require_alignment(global, chunk_bytes);
    for (int index = 0; index < 4; ++index) atomic_add(global + index, values[index]);
}

template <int PendingGroups>
void wgmma_wait() {
    emulator::wait_for_products(PendingGroups);
}

template <class Sum, int Count>
void pin_registers(Sum (& /*sums*/)[Count]) {}

template <class A, class B, int N, bool TransposeA, bool TransposeB>
void wgmma(SumOf<A> (&sums)[N / 2], uint64_t a, uint64_t b, bool accumulate) {
    static_assert(sizeof(A) == 2 || !(TransposeA || TransposeB));
    emulator::WgmmaOperands operands{sums, N, a, nullptr, b, TransposeA, TransposeB, accumulate};
    emulator::meet(emulator::resolve_wgmma<A, B>, &operands);
}

template <class T, int N, bool TransposeB>
void wgmma(float (&sums)[N / 2], const Words4& a, uint64_t b, bool accumulate) {
    emulator::WgmmaOperands operands{sums, N, 0, &a, b, false, TransposeB, accumulate};
    emulator::meet(emulator::resolve_wgmma<T, T>, &operands);
}

} // namespace cw
