// What every operand of a product has. An operand is one stored form of A or B, and derives from `Operand`.
//
// Its `Source<Loop, Outer>` brings a tile from global memory, a step at a time. A source is made from its `View` and a
// start that the schedule gives. A main loop asks only for `Layout` and `slice(step)`, whose `load(copy)` gives this
// thread's chunk at `Layout::first() + Layout::shift(copy)`, and, unless its operand denies `copies_async`,
// whose `address(copy)` says where that is. A negative step, and anything outside the matrix, reads as zeros. For
// Hopper see hopper/tma_source.hpp.
#pragma once

#include "platform/numbers/float8.hpp"
#include "tile/arithmetic.hpp"
#include "tile/atoms/shared_tile.hpp"

namespace cw {

// How a kernel reads its operands.
enum class Access : uint8_t {
    elements, // anything
    chunks,   // aligned lines of whole chunks, with 32-bit offsets
    tma,      // aligned lines
};

using DtypeSet = uint32_t;

template <class T>
constexpr DtypeSet dtype_set = 1U << T::dtype;
template <>
inline constexpr DtypeSet dtype_set<Half> = 1U << CW_F16;
template <>
inline constexpr DtypeSet dtype_set<BFloat16> = 1U << CW_BF16;
template <>
inline constexpr DtypeSet dtype_set<float> = 1U << CW_F32;
template <>
inline constexpr DtypeSet dtype_set<int8_t> = 1U << CW_I8;

constexpr DtypeSet sixteen_bit_dtypes = dtype_set<Half> | dtype_set<BFloat16>;
constexpr DtypeSet float8_dtypes = dtype_set<E4M3> | dtype_set<E5M2> | dtype_set<E4M3Fnuz> | dtype_set<E5M2Fnuz>;

// What scales an operand has along k, as far as a kernel cares. An operand takes a set of these.
using Scalings = uint32_t;
namespace scaling {
constexpr Scalings none = 1U << 0;
constexpr Scalings steps = 1U << 1; // of f32, for whole steps of 8-bit codes
constexpr Scalings tiles = 1U << 2; // the same, and for multiples of 128 lines
constexpr Scalings mx = 1U << 3;    // of e8m0, for 32 floating codes of a line, in aligned words
constexpr Scalings nv = 1U << 4;    // the same, of e4m3 for 16
constexpr Scalings other = 1U << 5;
constexpr Scalings any = ~0U;
} // namespace scaling

// How a problem's operand is stored. Every view has a `format()`.
struct OperandFormat {
    cw_dtype dtype; // of its values
    int bits;       // of a stored one: fewer than the type's, where scales along k make up the rest
    Major major = Major::k;
    Scalings scaling = scaling::none;
};

// `T` is what the matrix instruction multiplies.
template <class T>
struct Operand {
    using Type = T;
    static constexpr DtypeSet dtypes = dtype_set<T>;
    static constexpr int bits = 0; // any
    static constexpr Major major = Major::k;
    static constexpr Access access = Access::chunks;
    static constexpr Scalings scalings = scaling::none;
    static constexpr bool widens = false; // codes of any type to T, whatever the other operand is
    static constexpr bool copies_async = true;
    static constexpr double unpacking_time = 0; // in microseconds a step, for which a wave multiplies nothing

    // B may change how a wave reads its operands from shared memory.
    template <class Block>
    using Shape = Block;
};

// An operand that is read an element at a time, from any of `Dtypes`.
template <class T, DtypeSet Dtypes>
struct ElementOperand : Operand<float> {
    using Type = T;
    static constexpr DtypeSet dtypes = Dtypes;
    static constexpr Access access = Access::elements;
    static constexpr bool copies_async = false;
};

// Where a source's tile starts, unless the schedule has more to say.
struct Start {
    int64_t batch;
    int64_t outer;
};

// [batch][outer][k], with strides in elements.
struct MatrixView {
    const void* data;
    cw_dtype dtype;
    int64_t outer;
    int64_t depth;
    int64_t batch_stride;
    int64_t outer_stride;
    int64_t k_stride;
    int64_t batches = 1;
    Major major = Major::k; // as the planner has chosen to read it

    [[nodiscard]] int element_bytes() const { return static_cast<int>(cw_dtype_size(dtype)); }
    [[nodiscard]] OperandFormat format() const { return {dtype, 8 * element_bytes(), major}; }
};

// See load_chunk_or_zero.
struct ChunkAddress {
    const void* base;
    uint32_t offset;
    bool wanted;

    [[nodiscard]] CW_DEVICE Chunk load() const { return load_chunk_or_zero(base, offset, wanted); }
};

// How a tile is filled.
enum class Filling : uint8_t {
    plain,
    // For a chip with no transposing read: a thread's chunks of an outer-major operand are neighbours along k, so that
    // it can turn them k-major in its registers.
    transposing,
    direct, // threads' chunks land side by side, so each fetches the one that the swizzle puts in its place
};

// Deals the chunks of an `Outer` x one-step tile to a block's threads; neighbouring lanes read neighbouring memory.
template <class T, int Outer, int Threads, Major Order, Filling How>
struct CopyLayout {
    using Element = T;
    static constexpr int outer = Outer;
    static constexpr Major major = Order;
    static constexpr Filling filling = How;
    static constexpr bool transposes = How == Filling::transposing && Order == Major::outer;
    static constexpr int line_chunks = Order == Major::k ? step_bytes / chunk_bytes : Outer / per_chunk<T>;
    static constexpr int copies = Outer * step_bytes / chunk_bytes / Threads;
    static constexpr int lines_a_copy = transposes ? 1 : Threads / line_chunks; // from a thread's chunk to its next
    static_assert(copies * Threads * chunk_bytes == Outer * step_bytes && Threads % line_chunks == 0);
    static_assert(!transposes || (line_chunks % 8 == 0 && copies <= per_chunk<T> && copies * sizeof(T) >= 4));

    // Filled directly, all of a thread's lines must have one swizzle.
    static constexpr Swizzle direct_swizzle = lines_a_copy % 16 == 0 ? Swizzle::wide : Swizzle::wide_short;
    static_assert(How != Filling::direct || lines_a_copy % (Order == Major::k ? 16 : 8) == 0);
    using Tile =
        SharedTile<T, Outer, transposes ? Major::k : Order,
                   How == Filling::direct ? direct_swizzle : (transposes ? Swizzle::transposed : Swizzle::plain)>;

    // This thread's first chunk.
    static CW_DEVICE InputIndex first(unsigned thread = thread_index()) {
        if constexpr (transposes) {
            constexpr unsigned runs = step_depth<T> / copies;
            return oriented(thread / 8 % runs * copies, thread / 8 / runs * 8 + thread % 8);
        } else if constexpr (How == Filling::direct) {
            return oriented(thread / line_chunks, thread % line_chunks ^ Tile::swizzle(thread / line_chunks));
        } else {
            return oriented(thread / line_chunks, thread % line_chunks);
        }
    }

    // From there to another of its chunks.
    static CW_DEVICE InputIndex shift(int copy) { return oriented(copy * lines_a_copy, 0); }

    // Filled directly, the first of the tile's chunks that a copy of a wave of 64 lands in.
    static CW_DEVICE int landing(int wave, int copy) { return wave * 64 + copy * Threads; }

  private:
    static CW_DEVICE InputIndex oriented(unsigned line, unsigned chunk) {
        const InputIndex index{static_cast<int>(line), static_cast<int>(chunk * per_chunk<T>)};
        return Order == Major::k ? index : InputIndex{index.k, index.outer};
    }
};

} // namespace cw
