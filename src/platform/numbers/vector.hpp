// Fixed-size groups of values: what one lane loads, stores or hands to an instruction.
#pragma once

#include <cstddef>
#include <cstdint>

#include "platform/device/compiler.hpp"

namespace cw {

// The widest access that a lane can make.
constexpr int chunk_bytes = 16;

// The largest power of two, up to a chunk, that divides `Bytes`.
template <size_t Bytes>
constexpr size_t widest_access = (Bytes | chunk_bytes) & -(Bytes | chunk_bytes);

// Aligned so that it moves in wide accesses.
template <class T, int Count>
struct alignas(alignof(T) > chunk_bytes ? alignof(T) : widest_access<sizeof(T) * Count>) Vector {
    T values[Count];

    CW_HOST_DEVICE constexpr T& operator[](int index) { return values[index]; }
    CW_HOST_DEVICE constexpr const T& operator[](int index) const { return values[index]; }
};

// Operands of matrix instructions. AMD's compiler keeps only its own vector types in adjacent registers across a
// loop. An element of one can be read and assigned, but not bound to a reference.
#if defined(__HIP__)
template <class T, int Count>
using Registers = T __attribute__((ext_vector_type(Count)));
#else
template <class T, int Count>
using Registers = Vector<T, Count>;
#endif

// Sixteen bytes on their way somewhere, whatever they hold.
using Chunk = Registers<uint32_t, 4>;

template <class To, class From>
CW_HOST_DEVICE To bit_cast(const From& from) {
    static_assert(sizeof(To) == sizeof(From));
#if defined(__CUDACC__)
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
#else
    return __builtin_bit_cast(To, from);
#endif
}

} // namespace cw
