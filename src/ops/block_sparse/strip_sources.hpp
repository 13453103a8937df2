// Sources (see tile/product/sources.hpp) whose k is a list of strips, each from any block of a stack. The list lies in
// shared memory, so a main loop never waits for an index. Strips that are missing read as zeros.
//
// A view's batches are the blocks. `entry` makes a list's entry from a block, which is negative if there is none.
#pragma once

#include "ops/block_sparse/plan.hpp"

namespace cw::block_sparse {

template <class T>
constexpr int strips_a_step = step_depth<T> / strip_depth;

// For whole, aligned chunks within one window. A missing strip lies outside the window.
template <class LayoutType>
class ChunkStrips {
  public:
    using Layout = LayoutType;
    using Element = typename Layout::Element;
    using Entry = uint32_t;
    static constexpr bool tuned = true;

  private:
    static constexpr bool k_major = Layout::major == Major::k;
    // That one thread's chunks of a step lie in.
    static constexpr int strips = k_major ? 1 : (Layout::copies - 1) * Layout::lines_a_copy / strip_depth + 1;

  public:
    static CW_DEVICE Entry entry(const MatrixView& view, int64_t block, int first_k) {
        if (block < 0) return window_bytes;
        return static_cast<uint32_t>((block * view.batch_stride + first_k * view.k_stride) * sizeof(Element));
    }

    CW_DEVICE ChunkStrips(const MatrixView& view, int64_t shift, int first_outer, const Entry* list)
        : origin_(static_cast<const Element*>(view.data) + shift + first_outer * view.outer_stride),
          list_(list + static_cast<unsigned>(Layout::first().k) / strip_depth),
          line_bytes_(static_cast<uint32_t>((k_major ? view.outer_stride : view.k_stride) * sizeof(Element))),
          outer_left_(static_cast<int>(view.outer) - first_outer - Layout::first().outer) {
        const unsigned outer = Layout::first().outer;
        const unsigned k = static_cast<unsigned>(Layout::first().k) % strip_depth;
        offset_ = (k_major ? outer : k) * line_bytes_ + (k_major ? k : outer) * sizeof(Element);
    }

    struct Slice {
        const void* base;
        uint32_t line_bytes;
        int outer_left;
        uint32_t offsets[strips];

        [[nodiscard]] CW_DEVICE uint32_t offset(int copy) const {
            const int line = copy * Layout::lines_a_copy;
            return k_major ? offsets[0] + line * line_bytes
                           : offsets[line / strip_depth] + line % strip_depth * line_bytes;
        }
        [[nodiscard]] CW_DEVICE bool has(int copy) const {
            const int line = copy * Layout::lines_a_copy;
            return offsets[k_major ? 0 : line / strip_depth] < window_bytes &&
                   (!k_major || copy == 0 || line < outer_left);
        }
        [[nodiscard]] CW_DEVICE Chunk load(int copy) const { return load_chunk_or_zero(base, offset(copy), has(copy)); }
        CW_DEVICE void copy_async(int copy, void* shared) const {
            copy_chunk_async<Layout>(shared, base, offset(copy), has(copy));
        }
    };

    [[nodiscard]] CW_DEVICE Slice slice(int step) const {
        const uint32_t outside = step < 0 || outer_left_ <= 0 ? window_bytes : 0;
        Slice slice{origin_, line_bytes_, outer_left_, {}};
        CW_UNROLL
        for (int strip = 0; strip < strips; ++strip) {
            slice.offsets[strip] = (list_[larger(step, 0) * strips_a_step<Element> + strip] + offset_) | outside;
        }
        return slice;
    }

  private:
    const void* origin_;
    const Entry* list_;
    uint32_t line_bytes_;
    int outer_left_; // from this thread's first
    uint32_t offset_;
};

// For any width, strides and alignment, an element at a time. A block's last strip may be short.
template <class LayoutType>
class ElementStrips {
  public:
    using Layout = LayoutType;
    using Element = typename Layout::Element;
    static constexpr bool tuned = false;
    static_assert(Layout::major == Major::k || Layout::transposes, "a thread's chunks must share a strip");

    struct Entry {
        int64_t offset;
        int depth;
    };

    static CW_DEVICE Entry entry(const MatrixView& view, int64_t block, int first_k) {
        if (block < 0) return {0, 0};
        return {block * view.batch_stride + first_k * view.k_stride, within_tile(view.depth - first_k, strip_depth)};
    }

    CW_DEVICE ElementStrips(const MatrixView& view, int64_t shift, int first_outer, const Entry* list)
        : origin_(static_cast<const Element*>(view.data) + shift + first_outer * view.outer_stride), list_(list),
          outer_stride_(view.outer_stride), k_stride_(view.k_stride),
          outer_left_(static_cast<int>(view.outer) - first_outer) {}

    struct Slice {
        const ElementStrips& source;
        Entry strip;

        [[nodiscard]] CW_DEVICE Chunk load(int copy) const {
            constexpr bool k_major = Layout::major == Major::k;
            const int outer = opaque(Layout::first().outer) + Layout::shift(copy).outer;
            const int k = opaque(Layout::first().k % strip_depth) + Layout::shift(copy).k;
            const int depth_left = strip.depth - k;
            const int outer_left = source.outer_left_ - outer;
            const int count = k_major ? (outer_left > 0 ? depth_left : 0) : (depth_left > 0 ? outer_left : 0);
            int64_t offset = strip.offset + outer * source.outer_stride_ + k * source.k_stride_;
            Vector<Element, per_chunk<Element>> chunk;
            CW_UNROLL
            for (int element = 0; element < per_chunk<Element>; ++element) {
                chunk[element] = element < count ? source.origin_[offset] : Element{};
                offset += k_major ? source.k_stride_ : source.outer_stride_;
            }
            return bit_cast<Chunk>(chunk);
        }
    };

    [[nodiscard]] CW_DEVICE Slice slice(int step) const {
        const Entry strip = list_[larger(step, 0) * strips_a_step<Element> + Layout::first().k / strip_depth];
        return {*this, {strip.offset, step < 0 ? 0 : strip.depth}};
    }

  private:
    const Element* origin_;
    const Entry* list_;
    int64_t outer_stride_;
    int64_t k_stride_;
    int outer_left_;
};

} // namespace cw::block_sparse
