// A piece's results, on their way from a tile of [token][value] to memory in whole rows.
#pragma once

#include "ops/recurrent/runs.hpp"
#include "ops/recurrent/walk/walk.hpp"
#include "tile/activation.hpp"

namespace cw::recurrent {

template <class Element, int Tokens, int Threads>
class Results {
  public:
    // Times silu(z), if there is one.
    template <bool MayGate = true, class Tile>
    static CW_DEVICE void write(Tile& tile, const Walk& walk, const Job& job, const Piece& piece) {
        const bool gates = MayGate && walk.z.present();
        const Matrix out = job.values_of(walk.out, piece);
        const auto [first_row, column] = first();
        if (sizeof(Element) == 2 && out.has_chunks && !gates) {
            const int rows = column < out.columns ? piece.size - first_row : 0;
            const auto row_bytes = static_cast<uint32_t>(out.row_bytes);
            CW_UNROLL
            for (int row = 0; row < Tokens; row += rows_a_turn) {
                const uint32_t offset = (first_row + row) * row_bytes + column * 2U;
                if (row < rows) store(out.data + offset, stored_run(tile, first_row + row, column));
            }
            return;
        }
        CW_NO_UNROLL
        for (int row = first_row; row < piece.size; row += rows_a_turn) {
            Run run = to_floats(stored_run(tile, row, column));
            if (gates) {
                const Run z = read_run(job.values_of(walk.z, piece), row, column);
                CW_UNROLL
                for (int index = 0; index < run_length; ++index) run[index] *= silu(z[index]);
            }
            write_run(out, row, column, run);
        }
    }

    // The delta rule's in reverse, which are the gradients of beta times the error. They give v's and beta's.
    template <class Tile>
    static CW_DEVICE void write_gradients(Tile& tile, const float* betas, const Walk& walk, const Job& job, const Piece& piece) {
        constexpr int turns = divide_up(Tokens, rows_a_turn);
        const auto [first_row, column] = first();
        const Matrix errors = job.values_of(walk.errors, piece);
        float* const terms = walk.beta_terms + (int64_t{job.slab} * walk.heads + job.head) * walk.tokens() + job.token_at(walk, piece.begin);
        Stored stored[turns] = {};
        CW_UNROLL
        for (int turn = 0; turn < turns; ++turn) {
            const int row = first_row + turn * rows_a_turn;
            if (row < piece.size && column < errors.columns) stored[turn] = load<Stored>(errors.at(row, column));
        }
        CW_UNROLL
        for (int turn = 0; turn < turns; ++turn) {
            const int row = first_row + turn * rows_a_turn;
            float term = 0;
            if (row < piece.size) {
                Run run = to_floats(stored_run(tile, row, column));
                const Run error = to_floats(stored[turn]);
                CW_UNROLL
                for (int index = 0; index < run_length; ++index) {
                    term += run[index] * error[index];
                    run[index] *= betas[row];
                }
                write_run(job.values_of(walk.out, piece), row, column, run);
            }
            term = lane_sum<row_threads>(term);
            if (row < piece.size && column == 0) terms[row] = term;
        }
    }

  private:
    using Stored = Vector<Element, run_length>;
    static constexpr int row_threads = slab_lines / run_length;
    static constexpr int rows_a_turn = Threads / row_threads;

    static CW_DEVICE OutputIndex first() {
        const auto thread = static_cast<unsigned>(opaque(thread_index()));
        return {static_cast<int>(thread / row_threads), static_cast<int>(thread % row_threads * run_length)};
    }

    template <class Tile>
    static CW_DEVICE Stored stored_run(Tile& tile, int row, int column) {
        if constexpr (sizeof(Tile) / Tile::rows % chunk_bytes == 0) {
            return load<Stored>(tile.at(row, column));
        } else {
            return bit_cast<Stored>(Vector<Words2, 2>{load<Words2>(tile.at(row, column)), load<Words2>(tile.at(row, column + 4))});
        }
    }
};

} // namespace cw::recurrent
