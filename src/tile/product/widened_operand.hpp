// Codes (see coded_view.hpp) that become values on their way to shared memory.
#pragma once

#include "platform/device/optional_load.hpp"
#include "tile/one_of.hpp"
#include "tile/product/widening.hpp"

namespace cw {

// For StagedLoop, on lines of whole, aligned chunks. A thread takes 16 codes, which have one scale; so two threads read
// the same chunk of 4-bit ones, and one kernel serves every type.
template <class T, int Outer, int Threads, class ViewType>
class WideningSource {
    static constexpr int depth = step_depth<T>;
    // A thread keeps to one line, since each has three addresses.
    static constexpr int line_threads = Threads / Outer;
    static constexpr int depth_a_copy = line_threads * least_block_depth;
    static_assert(line_threads % 2 == 0 && depth % depth_a_copy == 0);

    static CW_DEVICE InputIndex first() {
        const unsigned thread = thread_index();
        return {static_cast<int>(thread / line_threads), static_cast<int>(thread % line_threads * least_block_depth)};
    }

  public:
    using View = ViewType;

    struct Layout {
        using Element = T;
        using Tile = SharedTile<T, Outer>;
        static constexpr bool transposes = false;
        static constexpr int copies = depth / depth_a_copy;

        struct Held {
            Chunk codes;
            uint32_t scale;
            uint32_t zero_point;
        };
    };

    template <class StartType>
    CW_DEVICE WideningSource(const View& view, const StartType& start)
        : format_(line_format(view)), line_(line_of(view, start, opaque(first().outer), Outer)) {}

    struct Slice {
        static constexpr bool writes_its_own_chunks = true;

        const WideningSource& source;
        int step;

        // Past the end, A is zeros and any finite value will do.
        [[nodiscard]] CW_DEVICE typename Layout::Held load(int copy) const {
            const Coding& coding = source.format_.coding;
            const CodedLine& line = source.line_;
            const int k = larger(step, 0) * depth + first().k + copy * depth_a_copy, block = coding.block_of(k);
            const auto offset = static_cast<uint32_t>(coding.packing != CW_PACKING_NONE ? k / 32 * chunk_bytes : k);
            const bool exists = step >= 0 && k < source.format_.values;
            return {load_or_zero<Chunk>(line.data + offset, exists),
                    coding.fetch_scale(line.scales + block * coding.scales.k_stride),
                    coding.fetch_zero(line.zeros + block * coding.zeros.k_stride)};
        }

        CW_DEVICE void write(typename Layout::Tile& tile, int copy, const typename Layout::Held& held) const {
            const auto halves = source.widened(held);
            CW_UNROLL
            for (int half = 0; half < 2; ++half)
                store(tile.at(first(), {0, copy * depth_a_copy + half * per_chunk<T>}), halves[half]);
        }
    };

    [[nodiscard]] CW_DEVICE Slice slice(int step) const { return {*this, step}; }

  private:
    [[nodiscard]] CW_DEVICE Vector<Chunk, 2> widened(const typename Layout::Held& held) const {
        const Coding& coding = format_.coding;
        const float scale = coding.scale_of(held.scale), zero_point = coding.zero_of(held.zero_point);
        Vector<Chunk, 2> halves;
        if (coding.packing == CW_PACKING_NONE) {
            with_bytes<T>(format_.dtype, [&](const auto& widen) CW_INLINE_LAMBDA {
                CW_UNROLL
                for (int word = 0; word < 4; ++word) {
                    const Words2 pairs = widen(held.codes[word], scale, zero_point);
                    halves[word / 2][word % 2 * 2] = pairs[0];
                    halves[word / 2][word % 2 * 2 + 1] = pairs[1];
                }
            });
            return halves;
        }
        with_nibbles<T>(coding.packing, [&]<class Codes>(Codes) CW_INLINE_LAMBDA {
            const uint32_t constants = Codes::constants(scale, zero_point);
            CW_UNROLL
            for (int half = 0; half < 2; ++half) {
                const uint32_t even = thread_index() % 2 == 0 ? held.codes[half] : held.codes[2 + half],
                               odd = even >> 4;
                halves[half] = Chunk{Codes::widen(pick_bytes<0, 0, 4, 4>(even, odd), constants),
                                     Codes::widen(pick_bytes<1, 1, 5, 5>(even, odd), constants),
                                     Codes::widen(pick_bytes<2, 2, 6, 6>(even, odd), constants),
                                     Codes::widen(pick_bytes<3, 3, 7, 7>(even, odd), constants)};
            }
        });
        return halves;
    }

    LineFormat format_;
    CodedLine line_;
};

// `Bits` is 0 for either width.
template <class T, class View, int Bits = 0>
struct WidenedOperand : Operand<T> {
    static constexpr DtypeSet dtypes = code_dtypes;
    static constexpr int bits = Bits;
    static constexpr Scalings scalings = scaling::any;
    static constexpr bool widens = true, copies_async = false;
    static constexpr double unpacking_time = 0.075; // as timed on an H100
    template <class Loop, int Outer>
    using Source = WideningSource<T, Outer, Loop::Shape::threads, View>;
};

template <class View, int Bits = 0>
using Widened = OneOf<WidenedOperand<BFloat16, View, Bits>, WidenedOperand<Half, View, Bits>>;

// For the FMA unit: an element at a time, of any type and with any strides.
template <class LayoutType, class ViewType, class StartType>
class DecodingSource {
  public:
    using Layout = LayoutType;
    using View = ViewType;

    CW_DEVICE DecodingSource(const View& view, const StartType& start) : view_(view), start_(start) {}

    struct Slice {
        const DecodingSource& source;
        int step;

        [[nodiscard]] CW_DEVICE Chunk load(int copy) const {
            const LineFormat format = line_format(source.view_);
            const int64_t first = int64_t{step} * step_depth<float> + Layout::first().k;
            const int count = step < 0 ? 0 : within_tile(format.values - first, per_chunk<float>);
            Vector<float, per_chunk<float>> values{};
            CW_NO_UNROLL
            for (int element = count - 1; element >= 0; --element) {
                const int outer = opaque(Layout::first().outer + Layout::shift(copy).outer);
                const CodedLine line = line_of(source.view_, source.start_, outer, Layout::outer);
                values = {line.at(format.dtype, format.coding, first + element), values[0], values[1], values[2]};
            }
            return bit_cast<Chunk>(values);
        }
    };

    [[nodiscard]] CW_DEVICE Slice slice(int step) const { return {*this, step}; }

  private:
    const View& view_;
    StartType start_;
};

template <class View, class StartType>
struct DecodedOperand : ElementOperand<float, code_dtypes | wide_dtypes> {
    static constexpr Scalings scalings = scaling::any;
    template <class Loop, int Outer>
    using Source = DecodingSource<typename Loop::template Layout<Outer, Major::k>, View, StartType>;
};

} // namespace cw
