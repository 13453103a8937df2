// Operands (see tile/product/operand.hpp) whose k is a list of sub-blocks, each from any block of a stack. The list
// lies in shared memory, so a main loop never waits for an index. Sub-blocks that are missing read as zeros.
//
// A view's batches are the blocks. `entry` makes a list's entry from a block, which is negative if there is none.
#pragma once

#include "ops/block_sparse/product/schedule.hpp"
#include "platform/device/scheduling.hpp"
#include "tile/product/operand.hpp"

namespace cw::block_sparse {

template <class T>
constexpr int subblocks_a_step = step_depth<T> / subblock_depth;

template <class Entry>
struct ListedStart {
    int64_t shift; // to the batch
    int outer;
    const Entry* list;
};

// For whole, aligned chunks within one window. A missing sub-block lies outside the window.
template <class LayoutType>
class ChunkSubblocks {
  public:
    using Layout = LayoutType;
    using Element = typename Layout::Element;
    using Entry = uint32_t;
    using View = MatrixView;

  private:
    static constexpr bool k_major = Layout::major == Major::k;
    // That one thread's chunks of a step lie in.
    static constexpr int subblocks = k_major ? 1 : (Layout::copies - 1) * Layout::lines_a_copy / subblock_depth + 1;

  public:
    static CW_DEVICE Entry entry(const MatrixView& view, int64_t block, int first_k) {
        if (block < 0) return window_bytes;
        return static_cast<uint32_t>((block * view.batch_stride + first_k * view.k_stride) * sizeof(Element));
    }

    CW_DEVICE ChunkSubblocks(const MatrixView& view, ListedStart<Entry> start)
        : origin_(static_cast<const Element*>(view.data) + start.shift + start.outer * view.outer_stride),
          list_(start.list + static_cast<unsigned>(Layout::first().k) / subblock_depth),
          line_bytes_(static_cast<uint32_t>((k_major ? view.outer_stride : view.k_stride) * sizeof(Element))),
          outer_left_(static_cast<int>(view.outer) - start.outer - Layout::first().outer) {
        const unsigned outer = Layout::first().outer;
        const unsigned k = static_cast<unsigned>(Layout::first().k) % subblock_depth;
        offset_ = (k_major ? outer : k) * line_bytes_ + (k_major ? k : outer) * sizeof(Element);
    }

    struct Slice {
        const void* base;
        uint32_t line_bytes;
        int outer_left;
        uint32_t offsets[subblocks];

        [[nodiscard]] CW_DEVICE uint32_t offset(int copy) const {
            const int line = copy * Layout::lines_a_copy;
            return k_major ? offsets[0] + line * line_bytes
                           : offsets[line / subblock_depth] + line % subblock_depth * line_bytes;
        }
        [[nodiscard]] CW_DEVICE bool has(int copy) const {
            const int line = copy * Layout::lines_a_copy;
            return offsets[k_major ? 0 : line / subblock_depth] < window_bytes &&
                   (!k_major || copy == 0 || line < outer_left);
        }
        [[nodiscard]] CW_DEVICE ChunkAddress address(int copy) const { return {base, offset(copy), has(copy)}; }
        [[nodiscard]] CW_DEVICE Chunk load(int copy) const { return address(copy).load(); }
    };

    [[nodiscard]] CW_DEVICE Slice slice(int step) const {
        const uint32_t outside = step < 0 || outer_left_ <= 0 ? window_bytes : 0;
        Slice slice{origin_, line_bytes_, outer_left_, {}};
        CW_UNROLL
        for (int subblock = 0; subblock < subblocks; ++subblock) {
            slice.offsets[subblock] =
                (load_beside_copies<Entry>(list_ + larger(step, 0) * subblocks_a_step<Element> + subblock) + offset_) |
                outside;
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

// For any width, strides and alignment, an element at a time. A block's last sub-block may be short.
template <class LayoutType>
class ElementSubblocks {
  public:
    using Layout = LayoutType;
    using Element = typename Layout::Element;
    using View = MatrixView;
    static_assert(Layout::major == Major::k || Layout::transposes, "a thread's chunks must share a sub-block");

    struct Entry {
        int64_t offset;
        int depth;
    };

    static CW_DEVICE Entry entry(const MatrixView& view, int64_t block, int first_k) {
        if (block < 0) return {0, 0};
        return {block * view.batch_stride + first_k * view.k_stride, within_tile(view.depth - first_k, subblock_depth)};
    }

    CW_DEVICE ElementSubblocks(const MatrixView& view, ListedStart<Entry> start)
        : origin_(static_cast<const Element*>(view.data) + start.shift + start.outer * view.outer_stride),
          list_(start.list), outer_stride_(view.outer_stride), k_stride_(view.k_stride),
          outer_left_(static_cast<int>(view.outer) - start.outer) {}

    struct Slice {
        const ElementSubblocks& source;
        Entry subblock;

        [[nodiscard]] CW_DEVICE Chunk load(int copy) const {
            constexpr bool k_major = Layout::major == Major::k;
            const int outer = opaque(Layout::first().outer) + Layout::shift(copy).outer;
            const int k = opaque(Layout::first().k % subblock_depth) + Layout::shift(copy).k;
            const int depth_left = subblock.depth - k;
            const int outer_left = source.outer_left_ - outer;
            const int count = k_major ? (outer_left > 0 ? depth_left : 0) : (depth_left > 0 ? outer_left : 0);
            int64_t offset = subblock.offset + outer * source.outer_stride_ + k * source.k_stride_;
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
        const Entry subblock = list_[larger(step, 0) * subblocks_a_step<Element> + Layout::first().k / subblock_depth];
        return {*this, {subblock.offset, step < 0 ? 0 : subblock.depth}};
    }

  private:
    const Element* origin_;
    const Entry* list_;
    int64_t outer_stride_;
    int64_t k_stride_;
    int outer_left_;
};

template <class T, Major Order>
struct Blocks : Operand<T> {
    static constexpr Major major = Order;
    template <class Loop, int Outer>
    using Source = ChunkSubblocks<typename Loop::template Layout<Outer, Order>>;
};

// Of any strides. `Order` is the major that it reads best.
template <class T, Major Order>
struct StridedBlocks : ElementOperand<T, dtype_set<T>> {
    template <class Loop, int Outer>
    using Source = ElementSubblocks<typename Loop::template Layout<Outer, Order>>;
};

} // namespace cw::block_sparse
