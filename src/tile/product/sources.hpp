// Sources bring an operand's tile from global memory, a step at a time. They are what sets one product apart from
// another: a main loop asks only for `Layout` and `slice(step)`, whose `load(copy)` gives this thread's chunk at
// `Layout::first() + Layout::shift(copy)`, and whose `copy_async(copy, shared)` sends it to shared memory. A negative
// step, and anything outside the matrix, reads as zeros.
#pragma once

#include "tile/arithmetic.hpp"
#include "tile/atoms/shared_tile.hpp"

namespace cw {

// [batch][outer][k], with strides in elements.
struct MatrixView {
    const void* data;
    int64_t outer;
    int64_t depth;
    int64_t batch_stride;
    int64_t outer_stride;
    int64_t k_stride;
};

// Deals the chunks of an `Outer` x one-step tile to a block's threads; neighbouring lanes read neighbouring memory.
// With `Transposing`, an outer-major operand is dealt so that a thread's chunks are neighbours along k, and it can
// turn them k-major in its registers: AMD has no transposing read of shared memory.
template <class T, int Outer, int Threads, Major Order, bool Transposing>
struct CopyLayout {
    using Element = T;
    static constexpr int outer = Outer;
    static constexpr Major major = Order;
    static constexpr bool transposes = Transposing && Order == Major::outer;
    static constexpr int line_chunks = Order == Major::k ? step_bytes / chunk_bytes : Outer / per_chunk<T>;
    static constexpr int copies = Outer * step_bytes / chunk_bytes / Threads;
    static constexpr int lines_a_copy = transposes ? 1 : Threads / line_chunks; // from a thread's chunk to its next
    static_assert(copies * Threads * chunk_bytes == Outer * step_bytes && Threads % line_chunks == 0);
    static_assert(!transposes || (line_chunks % 8 == 0 && copies <= per_chunk<T> && copies * sizeof(T) >= 4));

    using Tile = SharedTile<T, Outer, transposes ? Major::k : Order, transposes>;

    // This thread's first chunk.
    static CW_DEVICE InputIndex first() {
        const unsigned thread = thread_index();
        if constexpr (transposes) {
            constexpr unsigned runs = step_depth<T> / copies;
            return oriented(thread / 8 % runs * copies, thread / 8 / runs * 8 + thread % 8);
        } else {
            return oriented(thread / line_chunks, thread % line_chunks);
        }
    }

    // From there to another of its chunks.
    static CW_DEVICE InputIndex shift(int copy) { return oriented(copy * lines_a_copy, 0); }

  private:
    static CW_DEVICE InputIndex oriented(unsigned line, unsigned chunk) {
        const InputIndex index{static_cast<int>(line), static_cast<int>(chunk * per_chunk<T>)};
        return Order == Major::k ? index : InputIndex{index.k, index.outer};
    }
};

// For a matrix of whole, aligned chunks whose tiles span under 2 GiB. The base moves with the tile and the step,
// so lanes need only 32-bit offsets.
template <class LayoutType>
class ChunkSource {
  public:
    using Layout = LayoutType;
    using Element = typename Layout::Element;
    static constexpr bool tuned = true;

    CW_DEVICE ChunkSource(const MatrixView& view, int64_t batch, int64_t first_outer)
        : origin_(static_cast<const Element*>(view.data) + batch * view.batch_stride + first_outer * view.outer_stride),
          depth_(static_cast<int>(view.depth)) {
        const InputIndex first = Layout::first();
        const auto line_bytes = static_cast<uint32_t>((k_major ? view.outer_stride : view.k_stride) * sizeof(Element));
        copy_bytes_ = Layout::lines_a_copy * line_bytes;
        offset_ = (k_major ? first.outer : first.k) * line_bytes + (k_major ? first.k : first.outer) * sizeof(Element);
        outer_left_ = within_tile(view.outer - first_outer, Layout::outer) - first.outer;
    }

    struct Slice {
        const void* base;
        uint32_t offset;
        uint32_t copy_bytes;
        int lines_left; // from this thread's first

        [[nodiscard]] CW_DEVICE bool has(int copy) const { return copy * Layout::lines_a_copy < lines_left; }
        [[nodiscard]] CW_DEVICE Chunk load(int copy) const {
            return load_chunk_or_zero(base, offset + copy * copy_bytes, has(copy));
        }
        CW_DEVICE void copy_async(int copy, void* shared) const {
            copy_chunk_async<Layout>(shared, base, offset + copy * copy_bytes, has(copy));
        }
    };

    // Each copy's offset is worked out afresh: arithmetic is free among matrix instructions, and registers are not.
    // ptxas sees through `opaque`, so the first offset is also made to depend on the step.
    [[nodiscard]] CW_DEVICE Slice slice(int step) const {
        const int depth_left = (step < 0 ? 0 : depth_ - step * step_depth<Element>)-Layout::first().k;
        const int lines_left = k_major ? (depth_left > 0 ? outer_left_ : 0) : (outer_left_ > 0 ? depth_left : 0);
        const uint32_t bytes_a_step = k_major ? step_bytes : step_depth<Element> / Layout::lines_a_copy * copy_bytes_;
        const char* base =
            static_cast<const char*>(origin_) + uint64_t{bytes_a_step} * static_cast<uint32_t>(larger(step, 0));
        return {base, opaque(lines_left > 0 ? offset_ : 0), copy_bytes_, opaque(lines_left)};
    }

  private:
    static constexpr bool k_major = Layout::major == Major::k;

    const void* origin_;
    int depth_;
    uint32_t copy_bytes_;
    uint32_t offset_;
    int outer_left_;
};

// For any sizes, strides and alignment, an element at a time. `Stored` is widened if the atom takes f32.
template <class LayoutType, class Stored>
class ElementSource {
  public:
    using Layout = LayoutType;
    using Element = typename Layout::Element;
    static constexpr bool tuned = false;
    static_assert(Layout::major == Major::k);

    CW_DEVICE ElementSource(const MatrixView& view, int64_t batch, int64_t first_outer)
        : origin_(static_cast<const Stored*>(view.data) + batch * view.batch_stride + first_outer * view.outer_stride),
          outer_stride_(view.outer_stride), k_stride_(view.k_stride), depth_(view.depth),
          outer_left_(within_tile(view.outer - first_outer, Layout::outer)) {}

    struct Slice {
        const ElementSource& source;
        int64_t first_k;
        int depth_left;

        [[nodiscard]] CW_DEVICE Chunk load(int copy) const {
            const InputIndex index{Layout::first().outer + Layout::shift(copy).outer, Layout::first().k};
            const int count = index.outer < source.outer_left_ ? depth_left - index.k : 0;
            int64_t offset =
                opaque(index.outer) * source.outer_stride_ + (first_k + opaque(index.k)) * source.k_stride_;
            Vector<Element, per_chunk<Element>> chunk;
            CW_UNROLL
            for (int element = 0; element < per_chunk<Element>; ++element) {
                const Stored value = element < count ? source.origin_[offset] : Stored{};
                if constexpr (std::is_same_v<Stored, Element>) {
                    chunk[element] = value;
                } else {
                    chunk[element] = to_float(value);
                }
                offset += source.k_stride_;
            }
            return bit_cast<Chunk>(chunk);
        }
    };

    [[nodiscard]] CW_DEVICE Slice slice(int step) const {
        const int64_t first_k = int64_t{step} * step_depth<Element>;
        return {*this, first_k, step < 0 ? 0 : within_tile(depth_ - first_k, step_depth<Element>)};
    }

  private:
    const Stored* origin_;
    int64_t outer_stride_;
    int64_t k_stride_;
    int64_t depth_;
    int outer_left_;
};

} // namespace cw
