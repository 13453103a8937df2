// Brings K and V to the stages of pipelined_kernel.hpp, in the product's tiles: directly where the chip can, and
// otherwise through registers, in which V is transposed.
#pragma once

#include "tile/chained/matrix.hpp"
#include "tile/product/direct_loop.hpp"
#include "tile/product/staged_loop.hpp"

namespace cw::attention {

template <class Atom>
class PipelinedFeed {
    using Arch = typename Atom::Arch;
    using T = typename Atom::Element;
    static constexpr bool is_direct = all_have<Arch, feature::direct_loads>;
    static constexpr Filling filling = is_direct ? Filling::direct : Filling::transposing;

  public:
    static constexpr int threads = 512, size = 128, keys = step_depth<T>;

  private:
    using KeyLayout = CopyLayout<T, keys, threads, Major::k, filling>; // of half the head
    using ValueLayout = CopyLayout<T, size, threads, Major::outer, filling>;
    static_assert(KeyLayout::copies == 1 && ValueLayout::copies == 2);

  public:
    struct Stage {
        typename KeyLayout::Tile k[2];
        typename ValueLayout::Tile v;
    };

    CW_DEVICE PipelinedFeed(const chained::Matrix& k, const chained::Matrix& v) {
        // Bits 2 and 3 of a key's line change places. That leaves each lane with the scores of eight neighbouring keys,
        // which is how it reads V.
        const auto [line, depth] = KeyLayout::first();
        const int key = (line & ~12) | (line & 4) << 1 | (line & 8) >> 1;
        k_ = Rows(k, -keys / 2, {key, depth}, {key, depth + step_depth<T>});
        const auto [column, row] = ValueLayout::first();
        v_ = Rows(v, 0, {row, column}, {row + ValueLayout::shift(1).k, column});
    }

    // Fills the second half of K in `before`, and all of `first`.
    CW_DEVICE void start(Stage& before, Stage& first) {
        send_keys(before, keys / 2);
        land_keys(before);
        send_keys(first);
        send_values(first);
        land_keys(first);
        CW_UNROLL
        for (int piece = 0; piece < value_writes; ++piece) land_values(first, piece);
        if constexpr (!is_direct) {
            send_keys(before);
            send_values(before);
        }
        exchange();
    }

    // Once `before` has been read, and a barrier passed.
    CW_DEVICE void reuse(Stage& before) {
        if constexpr (is_direct) {
            send_keys(before);
            send_values(before);
        }
    }

    // A little at each of a round's turns, where the softmax leaves most room. Direct loads go to the stage that
    // `exchange` has just freed, at turn 29.
    CW_DEVICE void refill(Stage& stage, Stage& next, int turn) {
        if constexpr (is_direct) {
            if (turn == 30) send_keys(stage);
            if (turn == 31) send_values(stage);
        } else {
            if (turn == 12) land_keys(next);
            if (turn == 13) send_keys(next);
            if (turn >= 16 && turn < 16 + value_writes) land_values(next, turn - 16);
            if (turn == 28) send_values(next);
        }
    }

    // The last loads, of zeros, must land before the block's LDS goes to another.
    static CW_DEVICE void finish() {
        if constexpr (is_direct) wait_direct_loads<Arch, 0>();
    }

    // Publishes the stage that was filled, and frees the one that was read.
    static CW_DEVICE void exchange() {
        if constexpr (is_direct) wait_direct_loads<Arch, 0>();
        shared_sync();
    }

    // 32 keys by 16 of the head.
    static CW_DEVICE Chunk read_key(Stage& stage, int block, int step) {
        Fragments<Atom, Side::a, keys> fragments;
        fragments.read_piece(stage.k[step / 4], 0, step % 4, block);
        return bit_cast<Chunk>(fragments.values[block]);
    }

    // 32 of the head by 16 keys.
    static CW_DEVICE Chunk read_value(Stage& stage, int step, int part) {
        Fragments<Atom, Side::a, size> fragments;
        fragments.read_piece(stage.v, 0, step, part);
        return bit_cast<Chunk>(fragments.values[part]);
    }

  private:
    static constexpr int value_writes = StagedChunks<ValueLayout>::writes;

    // A thread's two chunks of each stage's rows.
    struct Rows {
        Rows() = default;
        CW_DEVICE Rows(const chained::Matrix& matrix, int first_row, OutputIndex one, OutputIndex other)
            : base(matrix.at(first_row, 0)), stage_bytes(keys * matrix.row_bytes), left(matrix.rows - first_row) {
            CW_UNROLL
            for (int copy = 0; copy < 2; ++copy) {
                const auto [row, column] = copy == 0 ? one : other;
                offsets[copy] = row * static_cast<uint32_t>(matrix.row_bytes) + column * sizeof(T);
                rows[copy] = column < matrix.columns ? row : INT32_MAX;
            }
        }

        const char* base;
        int64_t stage_bytes;
        int left;
        uint32_t offsets[2];
        int rows[2];
    };

    template <class Land>
    static CW_DEVICE void send(Rows& from, Chunk (&chunks)[2], const Land& place, int first_row = 0) {
        CW_UNROLL
        for (int copy = 0; copy < 2; ++copy) {
            const bool wanted = from.rows[copy] < from.left && (first_row == 0 || from.rows[copy] >= first_row);
            if constexpr (is_direct) {
                load_chunk_directly<Arch>(place(copy), from.base, wanted ? from.offsets[copy] : window_bytes);
            } else {
                chunks[copy] = load_chunk_or_zero(from.base, from.offsets[copy], wanted);
            }
        }
        from.base += from.stage_bytes;
        from.left -= keys;
    }

    CW_DEVICE void send_keys(Stage& stage, int first_row = 0) {
        send(
            k_, key_chunks_,
            [&](int copy) CW_INLINE_LAMBDA { return landing_place<KeyLayout>(stage.k[copy], wave_, 0); }, first_row);
    }

    CW_DEVICE void send_values(Stage& stage) {
        send(v_, value_chunks_.chunks,
             [&](int copy) CW_INLINE_LAMBDA { return landing_place<ValueLayout>(stage.v, wave_, copy); });
    }

    CW_DEVICE void land_keys([[maybe_unused]] Stage& stage) {
        if constexpr (!is_direct) {
            CW_UNROLL
            for (int copy = 0; copy < 2; ++copy) store(stage.k[copy].at(KeyLayout::first()), key_chunks_[copy]);
        }
    }

    CW_DEVICE void land_values([[maybe_unused]] Stage& stage, [[maybe_unused]] int piece) {
        if constexpr (!is_direct) value_chunks_.write(stage.v, piece);
    }

    Rows k_, v_;
    int wave_ = wave_uniform(wave_index<Arch::wave_size>());
    Chunk key_chunks_[2];
    StagedChunks<ValueLayout> value_chunks_;
};

} // namespace cw::attention
