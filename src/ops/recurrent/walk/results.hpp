// A piece's results, on their way from a tile of [token][value] to memory in whole rows.
#pragma once

#include "ops/recurrent/runs.hpp"
#include "ops/recurrent/scaling.hpp"
#include "ops/recurrent/walk/walk.hpp"
#include "platform/device/pinned.hpp"
#include "platform/device/prefetch.hpp"
#include "tile/activation.hpp"

namespace cw::recurrent {

template <class Element, int Tokens, int Threads>
class Results {
  public:
    // Times silu(z), if there is one, and then also times each wave's entry of `scales`.
    template <bool MayGate = true, class Tile>
    static CW_DEVICE void write(Tile& tile, const Walk& walk, const Job& job, const Piece& piece,
                                const float* scales = nullptr) {
        const bool gates = MayGate && walk.z.present();
        const Matrix out = job.out_of(walk, piece);
        const auto [first_row, column] = first();
        if (sizeof(Element) == 2 && out.has_chunks && !gates) {
            const int rows = column < out.columns ? piece.size - first_row : 0;
            const auto row_bytes = static_cast<uint32_t>(out.row_bytes);
            Stored runs[turns];
            CW_UNROLL
            for (int turn = 0; turn < turns; ++turn) runs[turn] = stored_run(tile, first_row % Tokens, column, turn);
            char* address = out.data + (first_row * row_bytes + column * 2U);
            CW_UNROLL
            for (int turn = 0; turn < turns; ++turn, address += rows_a_turn * row_bytes) {
                address = pinned(address);
                if (turn * rows_a_turn < rows) store(address, runs[turn]);
            }
            return;
        }
        CW_NO_UNROLL
        for (int row = first_row; row < piece.size; row += rows_a_turn) {
            Run run = to_floats(stored_run(tile, row, column));
            if (gates) {
                const float scale = scales != nullptr ? scales[column / (slab_lines / walk_waves)] : 1;
                const Run z = read_run(job.values_of(walk.z, piece), row, column);
                CW_UNROLL
                for (int index = 0; index < run_length; ++index) run[index] = run[index] * scale * silu(z[index]);
            }
            write_run(out, row, column, run);
        }
    }

    // The delta rule's in reverse, which are the gradients of beta times the error. They give v's and beta's.
    // In f16 the tile is still to be multiplied by `undoing`.
    template <class Tile>
    static CW_DEVICE void write_gradients(Tile& tile, const float* betas, const Walk& walk, const Job& job,
                                          const Piece& piece, float undoing = 1) {
        const auto [first_row, column] = first();
        const Matrix errors = job.errors_of(walk, piece), out = job.out_of(walk, piece);
        float* const terms = walk.beta_terms + (int64_t{job.slab} * walk.heads + job.head) * walk.tokens() +
                             job.token_at(walk, piece.begin);
        Stored stored[turns] = {};
        CW_UNROLL
        for (int turn = 0; turn < turns; ++turn) {
            const int row = first_row + turn * rows_a_turn;
            if (row < piece.size && column < errors.columns)
                stored[turn] =
                    load<Stored>(errors.data + (row * static_cast<int>(errors.row_bytes) + column * sizeof(Element)));
        }
        CW_UNROLL
        for (int turn = 0; turn < turns; ++turn) {
            const int row = first_row + turn * rows_a_turn;
            float term = 0;
            if (row < piece.size) {
                Run run = to_floats(stored_run(tile, first_row, column, turn));
                const Run error = to_floats(stored[turn]);
                const float factor = is_scaled ? betas[row] * undoing : betas[row];
                CW_UNROLL
                for (int index = 0; index < run_length; ++index) {
                    term += run[index] * error[index];
                    run[index] *= factor;
                }
                if (sizeof(Element) == 2 && out.has_chunks) {
                    if (column < out.columns)
                        store(out.data + (row * static_cast<uint32_t>(out.row_bytes) + column * 2U),
                              from_floats<Element>(run));
                } else {
                    write_run(out, row, column, run);
                }
            }
            term = lane_sum<row_threads>(term);
            if (row >= piece.size || column != 0) continue;
            terms[row] = is_scaled ? term * undoing * scales_of(walk.errors, walk, job, piece)[row] : term;
        }
        if constexpr (!std::is_same_v<Element, BFloat16>) {
            if (walk.dv.values.present()) keep_gradients(tile, betas, walk, job, piece, undoing);
        }
    }

    // For the errors that `write` has written.
    static CW_DEVICE void keep_error_scales(const Walk& walk, const Job& job, const Piece& piece, float undoing) {
        const int token = opaque(thread_among<Threads>());
        if (is_scaled && token < piece.size) scales_of(walk.errors, walk, job, piece)[token] = undoing;
    }

    // What write_gradients will read of a piece, a chunk later.
    static CW_DEVICE void prefetch_errors(const Walk& walk, const Job& job, const Piece& piece) {
        const auto thread = static_cast<unsigned>(opaque(thread_among<Threads>()));
        const int row = static_cast<int>(thread / 2), column = static_cast<int>(thread % 2) * slab_lines / 2;
        const Matrix errors = job.errors_of(walk, piece);
        if (row < piece.size && column < errors.columns) prefetch(errors.at(row, column));
    }

  private:
    using Stored = Vector<Element, run_length>;
    static constexpr int row_threads = slab_lines / run_length;
    static constexpr int rows_a_turn = Threads / row_threads;
    static constexpr int turns = divide_up(Tokens, rows_a_turn);

    static constexpr bool is_scaled = std::is_same_v<Element, Half>;

    static CW_DEVICE float* scales_of(const Kept& kept, const Walk& walk, const Job& job, const Piece& piece) {
        return kept.scales_of(walk, job.slab, job.head) + job.token_at(walk, piece.begin);
    }

    // Beta's exponent goes to the scale, so no beta takes a value out of range.
    template <class Tile>
    static CW_DEVICE void keep_gradients(Tile& tile, const float* betas, const Walk& walk, const Job& job,
                                         const Piece& piece, float undoing) {
        const auto [first_row, column] = first();
        const Matrix kept = job.values_of(walk.dv.values, piece);
        CW_NO_UNROLL
        for (int row = first_row; row < piece.size && column < kept.columns; row += rows_a_turn) {
            const Scale scale = is_scaled ? Scale::for_peak(fabsf(betas[row]), 15) : Scale{};
            Run run = to_floats(stored_run(tile, row, column));
            CW_UNROLL
            for (float& value : run.values) value *= betas[row] * scale.up;
            store(kept.data + (row * static_cast<int>(kept.row_bytes) + column * sizeof(Element)),
                  from_floats<Element>(run));
            if (is_scaled && column == 0) scales_of(walk.dv, walk, job, piece)[row] = undoing * scale.down;
        }
    }

    static CW_DEVICE OutputIndex first() {
        const auto thread = static_cast<unsigned>(opaque(thread_among<Threads>()));
        return {static_cast<int>(thread / row_threads), static_cast<int>(thread % row_threads * run_length)};
    }

    // A swizzle repeats every eight rows, so each turn's run is a constant further on.
    template <class Tile>
    static CW_DEVICE Stored stored_run(Tile& tile, int row, int column, int turn = 0) {
        constexpr int row_bytes = sizeof(Tile) / Tile::rows;
        const char* const address =
            reinterpret_cast<const char*>(tile.at(row, column)) + turn * rows_a_turn * row_bytes;
        if constexpr (row_bytes % chunk_bytes == 0) {
            return load<Stored>(address);
        } else {
            return bit_cast<Stored>(Vector<Words2, 2>{load<Words2>(address), load<Words2>(address + sizeof(Words2))});
        }
    }
};

} // namespace cw::recurrent
