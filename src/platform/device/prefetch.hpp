// Hints that global memory will soon be read.
#pragma once

#include "platform/device/instructions.hpp"

namespace cw {

// Starts the 32 bytes around a valid address on their way to the L2, and holds no register meanwhile. AMD's chips
// have no such instruction, so there, as on the emulator, it does nothing.
CW_DEVICE void prefetch([[maybe_unused]] const void* address) {
#if defined(__CUDA_ARCH__)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// The same, all the way to the compute unit's own cache.
CW_DEVICE void prefetch_near([[maybe_unused]] const void* address) {
#if defined(__CUDA_ARCH__)
    asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
#endif
}

// As load_chunk_or_zero, and the rest of the chunk's 128-byte line comes to the L2 with it. NVIDIA's memory gives a
// quarter less when it is asked for half lines; AMD's chips always fetch whole ones.
CW_DEVICE Chunk load_chunk_with_line(const void* base, uint32_t offset, bool wanted) {
#if defined(__CUDA_ARCH__)
    Chunk chunk{};
    if (wanted) {
        asm volatile("ld.global.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(chunk[0]), "=r"(chunk[1]), "=r"(chunk[2]), "=r"(chunk[3])
                     : "l"(static_cast<const char*>(base) + offset));
    }
    return chunk;
#else
    return load_chunk_or_zero(base, offset, wanted);
#endif
}

// The same for a chunk that is read once, at any lane's own address.
CW_DEVICE Chunk load_with_line(const void* address) {
#if defined(__CUDA_ARCH__)
    Chunk chunk;
    asm volatile("ld.global.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(chunk[0]), "=r"(chunk[1]), "=r"(chunk[2]), "=r"(chunk[3])
                 : "l"(address)
                 : "memory");
    return chunk;
#else
    return load_streaming<Chunk>(address);
#endif
}

} // namespace cw
