// The operands of a strip, as sources (see tile/product/sources.hpp).
//
// With a gate, the first half of a tile's columns is the gate's and the second half the same columns of the weight.
// Each wave fetches from one half only, so that to a source there is just one matrix.
#pragma once

#include "ops/moe/plan.hpp"
#include "tile/wave.hpp"

namespace cw::moe {

// A layout in which each half of the threads has a half of the outer indices. Transposing layouts already are so.
template <class Whole, int Threads>
struct HalvedLayout : Whole {
    static constexpr bool k_major = Whole::major == Major::k;
    static constexpr int line_threads = k_major ? Whole::line_chunks : Whole::line_chunks / 2;
    static constexpr int lines_a_copy = Threads / 2 / line_threads;

    static CW_DEVICE InputIndex first() {
        const int half = wave_index<Threads / 2>() * (Whole::outer / 2);
        const int line = wave_index<line_threads>() & (lines_a_copy - 1);
        const int element = lane_index<line_threads>() * per_chunk<typename Whole::Element>;
        return k_major ? InputIndex{half + line, element} : InputIndex{half + element, line};
    }
    static CW_DEVICE InputIndex shift(int copy) {
        return k_major ? InputIndex{copy * lines_a_copy, 0} : InputIndex{0, copy * lines_a_copy};
    }
};

template <class Loop, Major Order, class Whole = typename Loop::template Layout<Loop::Shape::n, Order>>
using WeightLayout = std::conditional_t<Whole::transposes, Whole, HalvedLayout<Whole, Loop::Shape::threads>>;

// This wave's matrix, and the row of it that the tile's first line stands for.
struct WeightHalf {
    MatrixView view;
    int first_outer;

    template <class Layout>
    static CW_DEVICE WeightHalf of(const ProductParams& params, int tile_column) {
        constexpr int half = Layout::outer / 2;
        static_assert(!Layout::transposes || half % (8 * per_chunk<typename Layout::Element>) == 0);
        const int which = wave_uniform(Layout::first().outer / half);
        const auto& [strips, schedule, a, weight, gate, epilogue, index, blocks, bad] = params;
        const auto pick = [&](auto first, auto second) CW_INLINE_LAMBDA { return which == 0 ? first : second; };
        return {{pick(gate.data, weight.data), weight.outer, weight.depth, pick(gate.batch_stride, weight.batch_stride),
                 pick(gate.outer_stride, weight.outer_stride), pick(gate.k_stride, weight.k_stride)},
                epilogue.is_gated ? (tile_column - which) * half : tile_column * Layout::outer};
    }
};

// A strip's rows, where they are whole, aligned chunks within one window.
template <class LayoutType>
class ListedRowSource {
  public:
    using Layout = LayoutType;
    using Element = typename Layout::Element;

    CW_DEVICE ListedRowSource(const InputRows& rows, const SortedList& list, const Strip& strip, int live_tokens)
        : base_(static_cast<const Element*>(rows.first.data) + strip.first * rows.entry_stride), depth_(rows.depth) {
        CW_UNROLL
        for (int copy = 0; copy < Layout::copies; ++copy) {
            const int row = Layout::first().outer + Layout::shift(copy).outer;
            const Pair pair = list.pair_at(strip.first + row, strip.end, live_tokens);
            const auto offset =
                static_cast<uint32_t>((rows.offset_of(pair, row) + Layout::first().k) * sizeof(Element));
            offsets_[copy] = pair.exists() ? offset : window_bytes;
        }
    }

    struct Slice {
        const ListedRowSource& source;
        const void* base;
        uint32_t limit; // of the offsets to read: 0 past the end of k

        [[nodiscard]] CW_DEVICE Chunk load(int copy) const {
            return load_chunk_or_zero(base, source.offsets_[copy], source.offsets_[copy] < limit);
        }
        CW_DEVICE void copy_async(int copy, void* shared) const {
            copy_chunk_async<Layout>(shared, base, source.offsets_[copy], source.offsets_[copy] < limit);
        }
    };

    [[nodiscard]] CW_DEVICE Slice slice(int step) const {
        const bool within = step >= 0 && step * step_depth<Element> + Layout::first().k < depth_;
        return {*this, base_ + static_cast<uint32_t>(larger(step, 0) * step_depth<Element>),
                opaque(within ? window_bytes : 0)};
    }

  private:
    const Element* base_;
    int depth_;
    uint32_t offsets_[Layout::copies];
};

// Lines of any type, strides and alignment, as f32.
template <class LayoutType>
class StridedSource {
  public:
    using Layout = LayoutType;
    static constexpr int64_t no_line = -1;

    // `offset_of(line)` is in elements from `first`.
    template <class OffsetOf>
    CW_DEVICE StridedSource(AnyFloats first, int64_t k_stride, int depth, const OffsetOf& offset_of)
        : first_(first), k_stride_(k_stride), depth_(depth) {
        CW_UNROLL
        for (int copy = 0; copy < Layout::copies; ++copy) {
            offsets_[copy] = offset_of(Layout::first().outer + Layout::shift(copy).outer);
        }
    }

    struct Slice {
        const StridedSource& source;
        int k;

        [[nodiscard]] CW_DEVICE Chunk load(int copy) const {
            constexpr int elements = per_chunk<float>;
            const int count = source.depth_ - k;
            if (count <= 0 || source.offsets_[copy] == no_line) return Chunk{};
            const AnyFloats first = source.first_ + (source.offsets_[copy] + k * source.k_stride_);
            auto values = first.gather<elements>(source.k_stride_, count);
            CW_UNROLL
            for (int index = 1; index < elements; ++index) values[index] = index < count ? values[index] : 0;
            return bit_cast<Chunk>(values);
        }
    };

    [[nodiscard]] CW_DEVICE Slice slice(int step) const {
        return {*this, step < 0 ? depth_ : step * step_depth<float> + Layout::first().k};
    }

  private:
    AnyFloats first_;
    int64_t k_stride_;
    int depth_;
    int64_t offsets_[Layout::copies];
};

// The two pairs of sources. Each has the types `A` and `B`, and makes them.
template <class Loop, Major WeightOrder>
struct ChunkOperands {
    using A = ListedRowSource<typename Loop::template Layout<Loop::Shape::m, Major::k>>;
    using B = ChunkSource<WeightLayout<Loop, WeightOrder>>;
    static constexpr bool tuned = true;

    static CW_DEVICE A rows(const ProductParams& params, const Strip& strip, int live_tokens) {
        return {params.a, params.strips.list, strip, live_tokens};
    }
    static CW_DEVICE B weights(const ProductParams& params, int expert, int tile_column) {
        auto [view, first_outer] = WeightHalf::of<typename B::Layout>(params, tile_column);
        view.outer_stride = params.weight.outer_stride; // the gate's are the same, which the compiler cannot know
        view.k_stride = params.weight.k_stride;
        return {view, expert, first_outer};
    }
};

template <class Loop>
struct StridedOperands {
    using A = StridedSource<typename Loop::template Layout<Loop::Shape::m, Major::k>>;
    using B = StridedSource<WeightLayout<Loop, Major::k>>;
    static constexpr bool tuned = false;

    static CW_DEVICE A rows(const ProductParams& params, const Strip& strip, int live_tokens) {
        return {params.a.first, params.a.k_stride, params.a.depth, [&](int row) CW_INLINE_LAMBDA {
                    const Pair pair = params.strips.list.pair_at(strip.first + row, strip.end, live_tokens);
                    return pair.exists() ? params.a.offset_of(pair, 0) : A::no_line;
                }};
    }
    static CW_DEVICE B weights(const ProductParams& params, int expert, int tile_column) {
        const WeightHalf half = WeightHalf::of<typename B::Layout>(params, tile_column);
        const MatrixView& view = half.view;
        return {{const_cast<void*>(view.data), params.a.first.dtype},
                view.k_stride,
                params.a.depth,
                [&](int line) CW_INLINE_LAMBDA {
                    const int outer = half.first_outer + line;
                    return outer < view.outer ? expert * view.batch_stride + outer * view.outer_stride : B::no_line;
                }};
    }
};

} // namespace cw::moe
