// The dense epilogue on pieces of wgmma sums that are still in their registers.
#pragma once

#include "platform/device/prefetch.hpp"
#include "tile/hopper/rounded_rows.hpp"
#include "tile/product/epilogue.hpp"

namespace cw {

// For aligned 16-bit rows, a C like them, and a bias by columns. `corner` is where a wave's pieces start.
template <bool AddsC>
struct PieceEpilogue {
    const Epilogue& epilogue;

    [[nodiscard]] CW_DEVICE bool has_c() const { return AddsC && epilogue.c.present(); }
    [[nodiscard]] CW_DEVICE bool is_f16() const { return epilogue.d.first.dtype == CW_F16; }
    [[nodiscard]] CW_DEVICE bool only_scales() const {
        return !has_c() && !epilogue.bias.present() && epilogue.activation == CW_ACTIVATION_NONE;
    }

    // Before the main loop, so that nothing waits for memory after it.
    CW_DEVICE void prefetch_addends(Origin corner, int width) const {
        const int lane = opaque(thread_index()) & 31;
        const int columns = within_tile(epilogue.columns - corner.column, width);
        if (epilogue.bias.present() && lane * Run::length < columns)
            prefetch_near(epilogue.bias.at(corner.batch, 0, corner.column + lane * Run::length).data);
        if (!has_c() || corner.row + lane / 2 >= epilogue.rows) return;
        const auto* const row =
            static_cast<const Half*>(epilogue.c.at(corner.batch, corner.row + lane / 2, corner.column).data);
        CW_NO_UNROLL
        for (int column = lane % 2 * 32; column < columns; column += 64) prefetch(row + column);
    }

    // Each option takes all the pieces at once: a jump over another's code misses the instruction cache, which costs
    // as much as the arithmetic of a piece. `tile` must be free.
    template <int Pieces>
    CW_DEVICE void apply(PieceValues (&pieces)[Pieces], Origin corner, PieceTile& tile) const {
        auto& values = reinterpret_cast<Vector<float, Pieces * sums_a_piece>&>(pieces);
        CW_UNROLL
        for (float& value : values.values) value *= epilogue.alpha;
        if (has_c()) {
            constexpr int together = Pieces > 3 ? 1 : Pieces; // that the registers hold beside the sums
            CW_UNROLL
            for (int first = 0; first < Pieces; first += together)
                add_c<together>(pieces + first, corner.moved(0, first * piece_columns), tile);
        }
        if (epilogue.bias.present()) add_bias(values, corner);
        activate(epilogue.activation, values);
    }

  private:
    // C comes as whole lines, and turns through shared memory.
    template <int Pieces>
    CW_DEVICE void add_c(PieceValues* pieces, Origin corner, PieceTile& tile) const {
        const int lane = opaque(thread_index()) & 31;
        const InputIndex own = chunk_of_lane(lane);
        const int rows = within_tile(epilogue.rows - corner.row, wgmma_wave_rows) - own.outer;
        const int columns = within_tile(epilogue.columns - corner.column, Pieces * piece_columns) - own.k;
        const auto* row =
            static_cast<const Half*>(epilogue.c.at(corner.batch, corner.row + own.outer, corner.column + own.k).data);
        RoundedPiece lines[Pieces];
        CW_UNROLL
        for (int turn = 0; turn < 4; ++turn, row += rows_a_turn * epilogue.c.row_stride) {
            CW_UNROLL
            for (int piece = 0; piece < Pieces; ++piece) {
                const bool exists = turn * rows_a_turn < rows && piece * piece_columns < columns;
                lines[piece].fragments[turn] = exists ? load_streaming<Words4>(row + piece * piece_columns) : Words4{};
            }
        }
        const auto add = [&]<class T>(T) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int piece = 0; piece < Pieces; ++piece) {
                const PieceValues terms = lines[piece].turned(tile, lane).template floats<T>();
                CW_UNROLL
                for (int index = 0; index < sums_a_piece; ++index) pieces[piece][index] += epilogue.beta * terms[index];
            }
            keep_apart<std::is_same_v<T, Half>>();
        };
        is_f16() ? add(Half{}) : add(BFloat16{});
    }

    template <int Count>
    CW_DEVICE void add_bias(Vector<float, Count>& values, Origin corner) const {
        const int first = wgmma_index(opaque(thread_index()) & 31, 0).column;
        const int columns = within_tile(epilogue.columns - corner.column, 2 * Count) - first;
        with_float_type(epilogue.bias.first.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            const T* bias = static_cast<const T*>(epilogue.bias.at(corner.batch, 0, corner.column + first).data);
            CW_UNROLL
            for (int index = 0; index < Count; index += 4) {
                using Words = Vector<uint32_t, sizeof(T) / 2>;
                const Words stored = 2 * index < columns ? load_constant<Words>(bias + 2 * index) : Words{};
                const auto pair = to_floats(bit_cast<Vector<T, 2>>(stored));
                CW_UNROLL
                for (int next = 0; next < 4; ++next) values[index + next] += pair[next % 2];
            }
        });
    }
};

} // namespace cw
