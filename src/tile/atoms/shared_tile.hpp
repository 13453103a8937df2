// One operand's tile in shared memory, swizzled so that neither filling it nor reading it meets a bank conflict.
#pragma once

#include "tile/atoms/atoms.hpp"

namespace cw {

enum class Side : uint8_t { a, b };

// Which index of an operand is contiguous.
enum class Major : uint8_t { k, outer };

// A step along k is this many bytes: a cache line of each row, and one pass over the shared-memory banks.
constexpr int step_bytes = 128;

template <class T>
constexpr int per_chunk = chunk_bytes / sizeof(T);
template <class T>
constexpr int step_depth = step_bytes / sizeof(T);

// `Outer` x one step. Chunk c of line r lies at c ^ (r % 8). A tile that is filled by transposing also mixes in
// r / 8, since neighbouring lanes then write lines that are a chunk's length apart.
template <class T, int Outer, Major Order = Major::k, bool FilledByTransposing = false>
struct alignas(step_bytes) SharedTile {
    using Element = T;
    static constexpr Major major = Order;
    static constexpr int line_bytes = Order == Major::k ? step_bytes : Outer * sizeof(T);
    static_assert(line_bytes % step_bytes == 0);

    char bytes[Outer * step_bytes];

    // Where `index + shift` lies; the rest of its chunk follows it. `index` may depend on the lane, and `shift` is a
    // constant that has no bit in common with it. The swizzle is linear, so the shift becomes an XOR and an
    // instruction's immediate, and a few registers address the whole tile.
    CW_DEVICE char* at(InputIndex index, InputIndex shift = {0, 0}) {
        const unsigned constant = offset(shift);
        return bytes + (offset(index) ^ constant % step_bytes) + constant / step_bytes * step_bytes;
    }

  private:
    static CW_DEVICE unsigned offset(InputIndex index) {
        const unsigned line = Order == Major::k ? index.outer : index.k;
        const unsigned byte = (Order == Major::k ? index.k : index.outer) * sizeof(T);
        const unsigned swizzle = (FilledByTransposing ? line ^ line / 8 : line) % 8;
        return line * line_bytes + (byte ^ swizzle * chunk_bytes);
    }
};

} // namespace cw
