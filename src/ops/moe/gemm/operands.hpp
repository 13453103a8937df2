// The operands of a strip (see tile/product/operand.hpp).
//
// With a gate, the first half of a tile's columns is the gate's and the second half the same columns of the weight.
// Each wave fetches from one half only, so that to a source there is just one matrix.
#pragma once

#include "ops/moe/gemm/schedule.hpp"
#include "tile/fresh_thread.hpp"
#include "tile/product/coded_view.hpp"
#include "tile/product/dense_operand.hpp"
#include "tile/wave.hpp"

namespace cw::moe {

// The rows of a, or of a copy of them in the list's order. Strides are in elements.
struct InputRows {
    AnyFloats first;
    int64_t token_stride;
    int64_t slot_stride;
    int64_t entry_stride;
    int64_t k_stride;
    int depth;
    int entries = 0; // of a copy
    Coding coding{}; // the batch of its scales is the token, and the line the slot; or in a copy, the entry

    [[nodiscard]] OperandFormat format() const { return coding.format(first.dtype); }
    [[nodiscard]] CW_HOST_DEVICE int element_bytes() const {
        return is_code(first.dtype) ? 1 : float_bytes(first.dtype);
    }
    [[nodiscard]] CW_HOST_DEVICE int values() const { return depth * coding.codes_a_byte(); }
    [[nodiscard]] CW_HOST_DEVICE bool has_chunks() const {
        return k_stride == 1 && is_aligned(first.data, chunk_bytes) &&
               (token_stride | slot_stride) * element_bytes() % chunk_bytes == 0;
    }
    [[nodiscard]] CW_DEVICE CodedLine line(Pair pair, int entry) const {
        const BlockValues& scales = coding.scales;
        return {static_cast<const char*>(first.data) + offset_of(pair, entry) * element_bytes(),
                entries != 0 ? scales.line(0, entry) : scales.line(pair.token(), pair.slot()), nullptr,
                k_stride * element_bytes(), scales.k_stride};
    }
    [[nodiscard]] CW_DEVICE int64_t offset_of(Pair pair, int entry) const {
        return pair.token() * token_stride + pair.slot() * slot_stride + entry * entry_stride;
    }
};

// The batch is the expert.
struct ExpertWeights {
    CodedView weight;
    CodedView gate; // `weight` again, if there is no gate
    bool is_gated;

    [[nodiscard]] OperandFormat format() const { return weight.format(); }
};

// Where the two sources start.
struct StripRows {
    const SortedList& list;
    Strip strip;
    int live_tokens;

    [[nodiscard]] CW_DEVICE Pair pair_at(int row) const {
        return list.pair_at(strip.first + row, strip.end, live_tokens);
    }
};

struct ExpertColumns {
    int expert;
    int tile_column;
};

// See tile/product/coded_view.hpp.
CW_DEVICE LineFormat line_format(const InputRows& rows) { return {rows.first.dtype, rows.values(), rows.coding}; }
CW_DEVICE LineFormat line_format(const ExpertWeights& weights) { return line_format(weights.weight); }

CW_DEVICE CodedLine line_of(const InputRows& rows, const StripRows& start, int row, int /*outer*/) {
    const Pair pair = start.pair_at(row);
    return rows.line(pair.exists() ? pair : Pair{0}, pair.exists() ? start.strip.first + row : 0);
}

// Of a copy, from an entry on.
CW_DEVICE CodedLine line_of(const InputRows& rows, Start start, int row, int /*outer*/) {
    return rows.line({0}, smaller(static_cast<int>(start.outer) + row, rows.entries - 1));
}

CW_DEVICE CodedLine line_of(const ExpertWeights& weights, ExpertColumns start, int line, int outer) {
    const int half = outer / 2;
    if (weights.is_gated && line < half) return weights.gate.line(start.expert, start.tile_column * half + line);
    return weights.weight.line(start.expert, weights.is_gated ? (start.tile_column - 1) * half + line
                                                              : start.tile_column * outer + line);
}

// A layout in which each half of the threads has a half of the outer indices. Transposing layouts already are so.
template <class Whole, int Threads>
struct HalvedLayout : Whole {
    static constexpr bool k_major = Whole::major == Major::k;
    static constexpr int line_threads = k_major ? Whole::line_chunks : Whole::line_chunks / 2;
    static constexpr int lines_a_copy = Threads / 2 / line_threads;

    static CW_DEVICE InputIndex first(unsigned thread = thread_index()) {
        const auto half = static_cast<int>(thread / (Threads / 2) * (Whole::outer / 2));
        const auto line = static_cast<int>(thread / line_threads % lines_a_copy);
        const auto element = static_cast<int>(thread % line_threads * per_chunk<typename Whole::Element>);
        return k_major ? InputIndex{half + line, element} : InputIndex{half + element, line};
    }
    static CW_DEVICE InputIndex shift(int copy) {
        return k_major ? InputIndex{copy * lines_a_copy, 0} : InputIndex{0, copy * lines_a_copy};
    }
};

// The same for direct loads, where a wave's chunks must be neighbours: so each half is a tile of its own.
template <class Whole, int Threads,
          class Half =
              CopyLayout<typename Whole::Element, Whole::outer / 2, Threads / 2, Whole::major, Filling::direct>>
struct TwoTileLayout : Half {
    static constexpr int outer = Whole::outer;

    struct Tile {
        using Element = typename Half::Element;
        static constexpr Major major = Half::major;

        typename Half::Tile halves[2];

        CW_DEVICE char* at(InputIndex index, InputIndex shift) {
            const unsigned line = index.outer;
            return halves[line / Half::outer].at({static_cast<int>(line % Half::outer), index.k}, shift);
        }
    };

    static CW_DEVICE InputIndex first(unsigned thread = thread_index()) {
        const InputIndex within = Half::first(thread % (Threads / 2));
        return {static_cast<int>(thread / (Threads / 2) * Half::outer) + within.outer, within.k};
    }
    static CW_DEVICE int landing(unsigned wave, int copy) {
        constexpr unsigned waves = Threads / 2 / 64;
        return wave / waves * (sizeof(typename Half::Tile) / chunk_bytes) + Half::landing(wave % waves, copy);
    }
};

template <class Loop, Major Order, class Whole = typename Loop::template Layout<Loop::Shape::n, Order>>
using ExpertLayout =
    std::conditional_t<Whole::filling == Filling::direct, TwoTileLayout<Whole, Loop::Shape::threads>,
                       std::conditional_t<Whole::transposes, Whole, HalvedLayout<Whole, Loop::Shape::threads>>>;

// Worked out again on CDNA and Blackwell, whose largest tiles have no register to keep it in from one tile to the next.
template <class Layout>
CW_DEVICE InputIndex fresh_first() {
    return Layout::first(chip_has<feature::mfma>() || chip_has<feature::tightest_registers>() ? fresh_thread_index()
                                                                                              : thread_index());
}

// This wave's matrix, and the row of it that the tile's first line stands for.
struct WeightHalf {
    MatrixView view;
    int first_outer;

    template <class Layout>
    static CW_DEVICE WeightHalf of(const ExpertWeights& weights, int tile_column) {
        constexpr int half = Layout::outer / 2;
        static_assert(!Layout::transposes || half % (8 * per_chunk<typename Layout::Element>) == 0);
        const int which = wave_uniform(fresh_first<Layout>().outer / half);
        const MatrixView& weight = weights.weight;
        const MatrixView& gate = weights.gate;
        const auto pick = [&](auto first, auto second) CW_INLINE_LAMBDA { return which == 0 ? first : second; };
        return {{pick(gate.data, weight.data), weight.dtype, weight.outer, weight.depth,
                 pick(gate.batch_stride, weight.batch_stride), pick(gate.outer_stride, weight.outer_stride),
                 pick(gate.k_stride, weight.k_stride)},
                weights.is_gated ? (tile_column - which) * half : tile_column * Layout::outer};
    }
};

// A strip's rows, where they are whole, aligned chunks within one window.
template <class LayoutType>
class ListedRowSource {
  public:
    using Layout = LayoutType;
    using Element = typename Layout::Element;
    using View = InputRows;

    CW_DEVICE ListedRowSource(const InputRows& rows, const StripRows& start)
        : base_(static_cast<const Element*>(rows.first.data) + start.strip.first * rows.entry_stride),
          depth_(rows.depth) {
        const InputIndex first = fresh_first<Layout>();
        CW_UNROLL
        for (int copy = 0; copy < Layout::copies; ++copy) {
            const int row = first.outer + Layout::shift(copy).outer;
            const Pair pair = start.pair_at(row);
            const auto offset = static_cast<uint32_t>((rows.offset_of(pair, row) + first.k) * sizeof(Element));
            offsets_[copy] = pair.exists() ? offset : window_bytes;
        }
    }

    struct Slice {
        const ListedRowSource& source;
        const void* base;
        uint32_t limit; // of the offsets to read: 0 past the end of k

        [[nodiscard]] CW_DEVICE ChunkAddress address(int copy) const {
            return {base, source.offsets_[copy], source.offsets_[copy] < limit};
        }
        [[nodiscard]] CW_DEVICE Chunk load(int copy) const { return address(copy).load(); }
    };

    [[nodiscard]] CW_DEVICE Slice slice(int step) const {
        const bool within = step >= 0 && step * step_depth<Element> + fresh_first<Layout>().k < depth_;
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

template <class T>
struct ListedRows : Operand<T> {
    template <class Loop, int Outer>
    using Source = ListedRowSource<typename Loop::template Layout<Outer, Major::k>>;
};

// A gate and a weight of the same strides.
template <class T, Major Order>
struct Experts : Operand<T> {
    static constexpr Major major = Order;

    template <class Loop, int Outer, class Layout = ExpertLayout<Loop, Order>>
    struct Source : ChunkSource<Layout> {
        using View = ExpertWeights;

        CW_DEVICE Source(const ExpertWeights& weights, ExpertColumns start)
            : Source(WeightHalf::of<Layout>(weights, start.tile_column), weights.weight, start.expert) {}

      private:
        // The strides come from the weight alone, as the compiler cannot know that the gate's are the same.
        CW_DEVICE Source(const WeightHalf& half, const MatrixView& weight, int expert)
            : ChunkSource<Layout>({half.view.data, weight.dtype, weight.outer, weight.depth, half.view.batch_stride,
                                   weight.outer_stride, weight.k_stride},
                                  {expert, half.first_outer}) {}
    };
};

using AnyFloatOperand = ElementOperand<float, sixteen_bit_dtypes | dtype_set<float>>;

struct StridedRows : AnyFloatOperand {
    template <class Loop, int Outer, class Base = StridedSource<typename Loop::template Layout<Outer, Major::k>>>
    struct Source : Base {
        using View = InputRows;

        CW_DEVICE Source(const InputRows& rows, const StripRows& start)
            : Base(rows.first, rows.k_stride, rows.depth, [&](int row) CW_INLINE_LAMBDA {
                  const Pair pair = start.pair_at(row);
                  return pair.exists() ? rows.offset_of(pair, 0) : Base::no_line;
              }) {}
    };
};

struct StridedExperts : AnyFloatOperand {
    template <class Loop, int Outer, class Base = StridedSource<ExpertLayout<Loop, Major::k>>>
    struct Source : Base {
        using View = ExpertWeights;

        CW_DEVICE Source(const ExpertWeights& weights, ExpertColumns start)
            : Source(WeightHalf::of<typename Base::Layout>(weights, start.tile_column), start.expert) {}

      private:
        CW_DEVICE Source(const WeightHalf& half, int expert)
            : Base({const_cast<void*>(half.view.data), half.view.dtype}, half.view.k_stride,
                   static_cast<int>(half.view.depth), [&](int line) CW_INLINE_LAMBDA {
                       const MatrixView& view = half.view;
                       const int outer = half.first_outer + line;
                       return outer < view.outer ? expert * view.batch_stride + outer * view.outer_stride
                                                 : Base::no_line;
                   }) {}
    };
};

} // namespace cw::moe
