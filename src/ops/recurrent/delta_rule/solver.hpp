// A chunk's triangular system, x = guess + x overlaps, and its solution by blocks of 16 tokens.
//
// Only the diagonal blocks are inverted, in f32. An inverse of the whole, merged from products of rounded blocks, would
// lose most of its digits where keys repeat.
#pragma once

#include "ops/recurrent/walk/chunk_parts.hpp"

namespace cw::recurrent {

enum class Mode : uint8_t {
    outputs,
    errors, // writes x, if anything, and has no use for q
    reverse
};

template <class Unit, int Tokens, Mode Kind>
struct ChunkSystem {
    using Fragment = typename Unit::Fragment;
    using Sums = typename Unit::Sums;
    using PairTile = typename Unit::template Across<Tokens, Tokens>;
    static constexpr bool reverse = Kind == Mode::reverse;
    static constexpr int fragments = Tokens / fragment_size;

    PairTile overlaps; // with each diagonal block B replaced by the inverse of I - B
    std::conditional_t<Kind == Mode::errors, NoTile, PairTile> weights;
    alignas(chunk_bytes) float blocks[fragments][fragment_size][fragment_size + 4];
    // What multiplies each token's product with the state that enters, and what it adds to the state that leaves.
    float key_entering[Tokens];
    float key_leaving[Tokens];
    float query_factors[Tokens];
    float betas[Tokens];
    float weight_scale[2]; // in f16: up, and down
    float decay;           // over the chunk, where a head has one

    CW_DEVICE void set_weight_scale(const Scale& scale) {
        if (!is_narrow<Unit> || lane_of<Fragment>() != 0) return;
        weight_scale[0] = scale.up;
        weight_scale[1] = scale.down;
    }
    [[nodiscard]] CW_DEVICE Scale scale_of_weights() const {
        return is_narrow<Unit> && Kind != Mode::errors ? Scale{weight_scale[0], weight_scale[1]} : Scale{};
    }

    // By one wave, with the diagonal block that starts at token `first`. A lane works out one row of the inverse.
    CW_DEVICE void invert(int first, const Sums& block) {
        auto& entries = blocks[first / fragment_size];
        const int lane = lane_of<Fragment>();
        CW_UNROLL
        for (int element = 0; element < Fragment::per_lane; ++element)
            entries[Fragment::own(lane, element)][Fragment::other(lane, element)] = block[element];
        wave_sync();
        if (lane >= fragment_size) return;

        Vector<float, fragment_size> row;
        CW_UNROLL
        for (int column = 0; column < fragment_size; ++column) row[column] = column == lane ? 1 : 0;
        CW_UNROLL
        for (int done = 0; done + 1 < fragment_size; ++done) {
            const int known = in_order(done, fragment_size);
            const auto entry = load<Vector<float, fragment_size>>(entries[known]);
            CW_UNROLL
            for (int later = done + 1; later < fragment_size; ++later) {
                const int column = in_order(later, fragment_size);
                row[column] += row[known] * entry[column];
            }
            if (has_wide_operands<Fragment> && done % 2 == 1) schedule_fence(); // or it reads all the entries first
        }
        const auto rounded = pack<Fragment, fragment_size>(row);
        if constexpr (Fragment::reads_transposed) {
            const auto halves = bit_cast<Vector<Chunk, 2>>(rounded);
            store(overlaps.at(first + lane, first), halves[0]);
            store(overlaps.at(first + lane, first + run_length), halves[1]);
        } else {
            CW_UNROLL
            for (int column = 0; column < fragment_size; ++column)
                *overlaps.at(first + column, first + lane) = rounded[column];
        }
    }

    // Turns the guesses into x, and gives that as operands too. Each block needs the one before it, so these are a
    // wave's own products on every chip.
    CW_DEVICE void solve(Sums (&sums)[fragments], typename Unit::Own (&operands)[fragments]) {
        const auto block = [&](int own, int other) CW_INLINE_LAMBDA {
            return Fragment::read_across(overlaps, own * fragment_size, other * fragment_size);
        };
        CW_UNROLL
        for (int done = 0; done < fragments; ++done) {
            const int known = in_order(done, fragments);
            const auto guess = Fragment::to_operand(sums[known]);
            sums[known] = Sums{};
            multiply_now<Fragment>(sums[known], guess, block(known, known));
            operands[known] = Fragment::to_operand(sums[known]);
            CW_UNROLL
            for (int later = done + 1; later < fragments; ++later) {
                const int other = in_order(later, fragments);
                multiply_now<Fragment>(sums[other], operands[known], block(known, other));
            }
        }
    }

  private:
    static CW_DEVICE constexpr int in_order(int place, int count) { return reverse ? count - 1 - place : place; }
};

} // namespace cw::recurrent
