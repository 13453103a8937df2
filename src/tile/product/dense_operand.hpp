// Operands that lie in memory as they are multiplied. See operand.hpp.
#pragma once

#include "tile/one_of.hpp"
#include "tile/product/operand.hpp"

namespace cw {

// For a matrix of whole, aligned chunks whose tiles span under 2 GiB. The base moves with the tile and the step,
// so lanes need only 32-bit offsets.
template <class LayoutType>
class ChunkSource {
  public:
    using Layout = LayoutType;
    using Element = typename Layout::Element;
    using View = MatrixView;

    CW_DEVICE ChunkSource(const MatrixView& view, Start start)
        : origin_(static_cast<const Element*>(view.data) + start.batch * view.batch_stride +
                  start.outer * view.outer_stride),
          depth_(static_cast<int>(view.depth)) {
        // Opaque, or a block that takes several tiles keeps the parts of the offset through its main loop.
        const InputIndex first = Layout::first(opaque(thread_index()));
        const auto line_bytes = static_cast<uint32_t>((k_major ? view.outer_stride : view.k_stride) * sizeof(Element));
        copy_bytes_ = Layout::lines_a_copy * line_bytes;
        offset_ = (k_major ? first.outer : first.k) * line_bytes + (k_major ? first.k : first.outer) * sizeof(Element);
        const int outer_left = within_tile(view.outer - start.outer, Layout::outer) - first.outer;
        lines_left_ = k_major ? outer_left : (outer_left > 0 ? depth_ - first.k : 0);
    }

    struct Slice {
        const void* base;
        uint32_t offset;
        uint32_t copy_bytes;
        int lines_left; // from this thread's first

        [[nodiscard]] CW_DEVICE bool has(int copy) const { return copy * Layout::lines_a_copy < lines_left; }
        [[nodiscard]] CW_DEVICE ChunkAddress address(int copy) const {
            return {base, offset + copy * copy_bytes, has(copy)};
        }
        [[nodiscard]] CW_DEVICE Chunk load(int copy) const { return address(copy).load(); }
    };

    // Each copy's offset is worked out afresh: arithmetic is free among matrix instructions, and registers are not.
    // ptxas sees through `opaque`, so the first offset is also made to depend on the step.
    [[nodiscard]] CW_DEVICE Slice slice(int step) const {
        const int first_k = step < 0 ? depth_ : step * step_depth<Element>;
        const int lines_left =
            k_major ? (Layout::first().k < depth_ - first_k ? lines_left_ : 0) : lines_left_ - first_k;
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
    int lines_left_; // from this thread's first
};

// For any sizes, strides and alignment, an element at a time. `Stored` is widened for the FMA unit.
template <class LayoutType, class Stored>
class ElementSource {
  public:
    using Layout = LayoutType;
    using Element = typename Layout::Element;
    using View = MatrixView;
    static_assert(Layout::major == Major::k);

    CW_DEVICE ElementSource(const MatrixView& view, Start start)
        : origin_(static_cast<const Stored*>(view.data) + start.batch * view.batch_stride +
                  start.outer * view.outer_stride),
          outer_stride_(view.outer_stride), k_stride_(view.k_stride), depth_(view.depth),
          outer_left_(within_tile(view.outer - start.outer, Layout::outer)) {}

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
                if constexpr (sizeof(Stored) == sizeof(Element) || std::is_integral_v<Stored>) {
                    chunk[element] = value; // NOLINT(bugprone-signed-char-misuse): a number, not a character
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

template <class T, Major Order = Major::k>
struct DenseOperand : Operand<T> {
    static constexpr Major major = Order;
    template <class Loop, int Outer>
    using Source = ChunkSource<typename Loop::template Layout<Outer, Order>>;
};

template <class... Types>
using KMajor = OneOf<DenseOperand<Types>...>;
template <class... Types>
using EitherMajor = Joined<OneOf<DenseOperand<Types>, DenseOperand<Types, Major::outer>>...>;

// `T` is what the unit multiplies.
template <class Stored, class T = Stored>
struct StridedOperand : ElementOperand<T, dtype_set<Stored>> {
    template <class Loop, int Outer>
    using Source = ElementSource<typename Loop::template Layout<Outer, Major::k>, Stored>;
};

} // namespace cw
