#pragma once

namespace cw {

CW_DEVICE uint32_t shared_address(const void* shared) { return platform::shared_address(shared); }

CW_DEVICE void TransactionBarrier::initialize(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
}

CW_DEVICE void TransactionBarrier::arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
}

CW_DEVICE void TransactionBarrier::arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
}

CW_DEVICE void TransactionBarrier::arrive_in(int block_rank) {
    asm volatile("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;\n"
                 "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(shared_address(this)),
                 "r"(block_rank)
                 : "memory");
}

CW_DEVICE void TransactionBarrier::wait(int parity) {
    asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again; }" ::"r"(shared_address(this)),
                 "r"(parity)
                 : "memory");
}

CW_DEVICE bool elect_one() {
    int elected;
    asm volatile("{ .reg .pred one; elect.sync _|one, 0xFFFFFFFF; selp.b32 %0, 1, 0, one; }" : "=r"(elected));
    return elected != 0;
}

CW_DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

CW_DEVICE void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

CW_DEVICE void fence_for_async_reads() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

CW_DEVICE void prefetch_tensor_map(const TensorMap& map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

CW_DEVICE void tma_load(void* shared, const TensorMap& map, int x, int y, int z, TransactionBarrier& done) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(shared)),
                 "l"(&map), "r"(x), "r"(y), "r"(z), "r"(shared_address(&done))
                 : "memory");
}

CW_DEVICE void tma_load_multicast(void* shared, const TensorMap& map, int x, int y, int z, TransactionBarrier& done,
                                  uint16_t blocks) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(shared)),
                 "l"(&map), "r"(x), "r"(y), "r"(z), "r"(shared_address(&done)), "h"(blocks)
                 : "memory");
}

CW_DEVICE void tma_store(const TensorMap& map, int x, int y, int z, const void* shared) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];\n"
                 "cp.async.bulk.commit_group;" ::"l"(&map),
                 "r"(x), "r"(y), "r"(z), "r"(shared_address(shared))
                 : "memory");
}

template <int Pending>
CW_DEVICE void wait_tma_stores() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

template <bool Transposed>
CW_DEVICE void store_matrices(void* shared_row, Words4 words) {
#define CW_STORE_MATRICES(form)                                                                                        \
    asm volatile("stmatrix.sync.aligned.m8n8.x4" form                                                                  \
                 ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(shared_row)),                              \
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])                                            \
                 : "memory")
    if constexpr (Transposed) {
        CW_STORE_MATRICES(".trans");
    } else {
        CW_STORE_MATRICES("");
    }
#undef CW_STORE_MATRICES
}

template <int Count>
CW_DEVICE void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
CW_DEVICE void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Threads>
CW_DEVICE void group_sync(int name) {
    asm volatile("bar.sync %0, %1;" ::"r"(name), "n"(Threads) : "memory");
}

template <int Threads>
CW_DEVICE void group_arrive(int name) {
    asm volatile("bar.arrive %0, %1;" ::"r"(name), "n"(Threads) : "memory");
}

CW_DEVICE void tma_load(void* shared, const TensorMap& map, int x, int y, int z, int w, TransactionBarrier& done) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(shared)),
                 "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(shared_address(&done))
                 : "memory");
}

CW_DEVICE void atomic_add_chunk(float* global, Floats4 values) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(global), "f"(values[0]), "f"(values[1]),
                 "f"(values[2]), "f"(values[3])
                 : "memory");
}

CW_DEVICE void tma_load_bytes(void* shared, const void* global, int bytes, TransactionBarrier& done) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                     shared_address(shared)),
                 "l"(global), "r"(bytes), "r"(shared_address(&done))
                 : "memory");
}

CW_DEVICE void tma_load_im2col(void* shared, const TensorMap& map, int channel, int x, int y, int image,
                               uint16_t x_offset, uint16_t y_offset, TransactionBarrier& done) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(shared_address(shared)),
                 "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(shared_address(&done)), "h"(x_offset),
                 "h"(y_offset)
                 : "memory");
}

} // namespace cw
