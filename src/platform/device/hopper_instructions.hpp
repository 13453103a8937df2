// Hopper's mbarriers, TMA copies, clusters and wgmma. Only kernels with the Hopper trait may call these. This file is
// the contract; nvidia/ and emulator/hopper/ define it.
#pragma once

#include "platform/device/byte_matrix_instructions.hpp"
#include "platform/host/tensor_map.hpp"

// The emulator defines the long ones out of line.
#if defined(__CUDACC__)
#define CW_HOPPER CW_DEVICE
#else
#define CW_HOPPER
#endif

namespace cw {

CW_HOPPER uint32_t shared_address(const void* shared);

// An mbarrier: a phase ends when its arrivals, and the bytes that they announced, are all in.
class TransactionBarrier {
  public:
    CW_HOPPER void initialize(int arrivals);
    CW_HOPPER void arrive();
    CW_HOPPER void arrive_expecting(int bytes);
    // Arrives at this barrier's twin in another block of the cluster.
    CW_HOPPER void arrive_in(int block_rank);
    // Waits until the phase of this parity has ended. On a new barrier, parity 1 passes at once.
    CW_HOPPER void wait(int parity);

  private:
    uint64_t state_;
};

// Between initialising mbarriers and the sync that lets others use them.
CW_DEVICE void publish_barriers();
CW_HOPPER void cluster_sync();

// Barrier `name`, 1 to 15, opens once `Threads` threads have synchronised on it or arrived at it.
template <int Threads>
CW_DEVICE void group_sync(int name);
template <int Threads>
CW_DEVICE void group_arrive(int name);

// True in one lane of the wave. Under this test, unlike `lane == 0`, the compiler knows that a single thread runs,
// and gives TMA its operands straight from uniform registers.
CW_DEVICE bool elect_one();

// A warpgroup hands registers back to the block, or takes what another handed back.
template <int Count>
CW_DEVICE void shrink_registers();
template <int Count>
CW_DEVICE void grow_registers();

// Orders this thread's ordinary shared-memory accesses before those of TMA and wgmma.
CW_DEVICE void fence_for_async_reads();

CW_DEVICE void prefetch_tensor_map(const TensorMap& map);
CW_HOPPER void tma_load(void* shared, const TensorMap& map, int x, int y, int z, TransactionBarrier& done);
CW_HOPPER void tma_load(void* shared, const TensorMap& map, int x, int y, int z, int w, TransactionBarrier& done);
// The box lands at the same place, and counts at the same barrier, in each block of the mask.
CW_HOPPER void tma_load_multicast(void* shared, const TensorMap& map, int x, int y, int z, TransactionBarrier& done,
                                  uint16_t blocks);
// Plain bytes. Both addresses and the length are multiples of 16.
CW_HOPPER void tma_load_bytes(void* shared, const void* global, int bytes, TransactionBarrier& done);
// (x, y) is where the first output's first tap lies, and the offsets, at most 255, lead from there to this tap.
CW_HOPPER void tma_load_im2col(void* shared, const TensorMap& map, int channel, int x, int y, int image,
                               uint16_t x_offset, uint16_t y_offset, TransactionBarrier& done);

// Each store is a group of its own.
CW_HOPPER void tma_store(const TensorMap& map, int x, int y, int z, const void* shared);
// Waits until all but this thread's latest `Pending` stores have read their shared memory.
template <int Pending>
CW_DEVICE void wait_tma_stores();

// stmatrix, the inverse of load_matrices.
template <bool Transposed = false>
CW_HOPPER void store_matrices(void* shared_row, Words4 words);

// Four relaxed additions to one aligned chunk of global memory, with no result to wait for.
CW_DEVICE void atomic_add_chunk(float* global, Floats4 values);

// Before the first wgmma, and again after ordinary code has touched its registers.
CW_HOPPER void wgmma_fence();
CW_HOPPER void wgmma_commit();
template <int PendingGroups>
CW_DEVICE void wgmma_wait();

// Keeps the compiler from moving a use of the sums above the wait that completes them.
template <class Sum, int Count>
CW_DEVICE void pin_registers(Sum (&sums)[Count]);

// sums = a b, plus sums if `accumulate`. Both operands are descriptors. A transposed one is not k-major, which only
// 16-bit types allow. The fp8 forms add with about 14 bits of precision.
template <class A, class B, int N, bool TransposeA = false, bool TransposeB = false>
CW_DEVICE void wgmma(SumOf<A> (&sums)[N / 2], uint64_t a, uint64_t b, bool accumulate);
// The same with each wave's 16 rows of a 16-bit A in registers, laid out as for mma.sync.
template <class T, int N, bool TransposeB>
CW_DEVICE void wgmma(float (&sums)[N / 2], const Words4& a, uint64_t b, bool accumulate);

} // namespace cw

#undef CW_HOPPER

#if defined(__CUDACC__)
#include "platform/nvidia/hopper_instructions.hpp"
#include "platform/nvidia/wgmma_instructions.hpp"
#else
#include "platform/emulator/hopper/instructions.hpp"
#endif

namespace cw {

// An operand of 128-byte swizzled rows. Groups of eight rows lie 1024 bytes apart; an operand that is not k-major
// and is wider than one row continues `panel_bytes` further on.
CW_DEVICE uint64_t wgmma_descriptor(const void* shared, uint32_t panel_bytes) {
    constexpr uint64_t swizzle_128_bytes = uint64_t{1} << 62;
    constexpr uint64_t group_stride = uint64_t{1024 >> 4} << 32;
    return swizzle_128_bytes | group_stride | (panel_bytes >> 4) << 16 | (shared_address(shared) & 0x3FFFFU) >> 4;
}

} // namespace cw
