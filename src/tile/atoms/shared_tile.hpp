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

// Which of a line's chunks change places, so that the lanes of one access use different banks.
enum class Swizzle : uint8_t {
    plain,      // for 32 banks: chunk c of line r lies at c ^ (r % 8)
    transposed, // also mixes in r / 8, for a tile whose neighbouring lanes write lines that are a chunk's length apart
    wide,       // for 64 banks; it repeats every 16 lines
    wide_short, // the same every 8, at the price of two-way conflicts in the transposing reads of 16 x 16 atoms
};

// `Outer` x one step.
template <class T, int Outer, Major Order = Major::k, Swizzle Pattern = Swizzle::plain>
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
        return bytes + (offset(index) ^ constant % span) + constant / span * span;
    }

    // What the numbers of a line's chunks are XORed with.
    static CW_DEVICE unsigned swizzle(unsigned line) {
        if constexpr (!is_wide) {
            return (Pattern == Swizzle::transposed ? line ^ line / 8 : line) % 8;
        } else if constexpr (Order == Major::k) {
            return line / 2 % 8;
        } else {
            // A transposing read takes 64 bytes of four lines, or 32 bytes of those and of the four that are 8 on.
            return (span == step_bytes ? line / 2 % 2 : line % 4) * 4 +
                   (Pattern == Swizzle::wide ? line / 8 % 2 * 2 : 0);
        }
    }

  private:
    static constexpr bool is_wide = Pattern == Swizzle::wide || Pattern == Swizzle::wide_short;
    static constexpr unsigned span = is_wide && line_bytes > step_bytes ? 2 * step_bytes : step_bytes; // of the swizzle

    static CW_DEVICE unsigned offset(InputIndex index) {
        const unsigned line = Order == Major::k ? index.outer : index.k;
        const unsigned byte = (Order == Major::k ? index.k : index.outer) * sizeof(T);
        return line * line_bytes + (byte ^ swizzle(line) * chunk_bytes);
    }
};

} // namespace cw
