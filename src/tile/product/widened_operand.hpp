// fp8 for a chip that has no instruction for it, or not for that format. bf16 holds every code of all four formats
// exactly, which f16 does not.
#pragma once

#include "tile/product/operand.hpp"

namespace cw {

struct Float8View : MatrixView {
    Float8Format codes;

    static Float8View of(const MatrixView& view) { return {view, Float8Format::of(view.dtype)}; }

    [[nodiscard]] CW_DEVICE float at(int64_t line, int64_t k) const {
        return codes.decode(static_cast<const uint8_t*>(data)[line * outer_stride + k * k_stride]);
    }
};

// For StagedLoop, on what ChunkSource could read. A chunk of codes becomes two chunks of the tile.
template <int Outer, int Threads>
class WideningSource {
    static constexpr int depth = step_depth<BFloat16>;
    static constexpr int line_chunks = depth / chunk_bytes;
    static constexpr int lines_a_copy = Threads / line_chunks;
    static_assert(Outer % lines_a_copy == 0);

    static CW_DEVICE InputIndex first() {
        const unsigned thread = thread_index();
        return {static_cast<int>(thread / line_chunks), static_cast<int>(thread % line_chunks * chunk_bytes)};
    }

  public:
    using View = Float8View;

    struct Layout {
        using Element = BFloat16;
        using Tile = SharedTile<BFloat16, Outer>;
        static constexpr bool transposes = false;
        static constexpr int copies = Outer / lines_a_copy;
    };

    CW_DEVICE WideningSource(const Float8View& view, Start start)
        : view_(view), origin_(static_cast<const char*>(view.data) + start.outer * view.outer_stride),
          lines_(within_tile(view.outer - start.outer, Outer)) {}

    struct Slice {
        static constexpr bool writes_its_own_chunks = true;

        const Float8View& view;
        const char* base;
        int lines;

        [[nodiscard]] CW_DEVICE Chunk load(int copy) const {
            const int line = first().outer + copy * lines_a_copy;
            return load_chunk_or_zero(base, line * static_cast<uint32_t>(view.outer_stride) + first().k, line < lines);
        }

        CW_DEVICE void write(typename Layout::Tile& tile, int copy, Chunk codes) const {
            CW_UNROLL
            for (int half = 0; half < 2; ++half) {
                Chunk pairs;
                CW_UNROLL
                for (int pair = 0; pair < 4; ++pair) {
                    const uint32_t two = codes[2 * half + pair / 2] >> pair % 2 * 16;
                    pairs[pair] = pick_bytes<2, 3, 6, 7>(bit_cast<uint32_t>(view.codes.decode(two & 0xFFU)),
                                                         bit_cast<uint32_t>(view.codes.decode(two >> 8 & 0xFFU)));
                }
                store(tile.at(first(), {copy * lines_a_copy, half * per_chunk<BFloat16>}), pairs);
            }
        }
    };

    [[nodiscard]] CW_DEVICE Slice slice(int step) const {
        const bool within = step >= 0 && step * depth + first().k < static_cast<int>(view_.depth);
        return {view_, origin_ + larger(step, 0) * depth, within ? lines_ : 0};
    }

  private:
    const Float8View& view_;
    const char* origin_;
    int lines_;
};

struct WidenedOperand : Operand<BFloat16> {
    static constexpr DtypeSet dtypes = float8_dtypes;
    static constexpr bool copies_async = false;
    template <class Loop, int Outer>
    using Source = WideningSource<Outer, Loop::Shape::threads>;
};

} // namespace cw
