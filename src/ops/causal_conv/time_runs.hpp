// What the two time-contiguous kernels share. A team takes a piece of one channel's row, and each lane 16-byte runs.
// Runs are aligned in memory rather than to token 0, so a row of any length moves in whole vectors but for its ends.
#pragma once

#include "ops/causal_conv/filter.hpp"

namespace cw::causal_conv {

template <class T>
constexpr int tokens_in_a_run = chunk_bytes / sizeof(T);

// How each row is cut among teams.
struct Pieces {
    int team_shift;
    int steps; // runs of each lane
    int runs;  // from one piece to the next
    int64_t count;
};

template <class T, int Count = tokens_in_a_run<T>>
using RawTokens = Vector<uint32_t, Count * sizeof(T) / 4>;

// A run of x with the tokens before it. Those are the neighbouring lane's, so they come from the cache.
template <class T>
struct InputRun {
    static constexpr int length = tokens_in_a_run<T>;

    RawTokens<T> current;
    RawTokens<T, most_taps> before;
    uint32_t masks;

    // Calls `visit(index, window, mask, has_silu)` for each token. The usual case gets code with no tests in it.
    template <class Visit>
    CW_DEVICE void for_each_token(bool has_silu, const Visit& visit) const {
        const auto inputs = to_floats(bit_cast<Vector<T, length>>(current));
        const auto earlier = to_floats(bit_cast<Vector<T, most_taps>>(before));
        const auto walk = [&](uint32_t word, bool activates) CW_INLINE_LAMBDA {
            Window window{{earlier[3], earlier[2], earlier[1], 0}};
            CW_UNROLL
            for (int index = 0; index < length; ++index) {
                window.push(inputs[index]);
                visit(index, window, mask_of(word, index), activates);
            }
        };
        if (masks == open_word && has_silu) {
            walk(open_word, true);
        } else {
            walk(masks, has_silu);
        }
    }
};

// Its tokens are numbered from its first run, which may start before the row.
template <class T>
class Piece {
  public:
    static constexpr int length = tokens_in_a_run<T>;

    // Runs are aligned in `output`: a ragged load costs less than a ragged store.
    CW_DEVICE Piece(const Convolution& problem, const Pieces& pieces, const Signal& output, int64_t number)
        : problem_(problem) {
        const Quotient by_piece = divide(number, pieces.count);
        const Quotient by_channel = divide(by_piece.whole, problem.channels);
        index = by_piece.rest;
        channel = by_channel.rest;
        exists = by_channel.whole < problem.batch;
        batch = exists ? by_channel.whole : 0;
        const auto skew = static_cast<int>(reinterpret_cast<uintptr_t>(row_of(output)) / sizeof(T) % length);
        origin_ = exists ? index * pieces.runs * length - skew : problem.length;
        begin_ = exists ? static_cast<int>(larger<int64_t>(-origin_, -length)) : 0;
        end_ = within_tile(problem.length - origin_, INT32_MAX);
    }

    [[nodiscard]] CW_DEVICE T* address(const Signal& signal, int token) const {
        return row_of(signal) + origin_ + token;
    }
    [[nodiscard]] CW_DEVICE bool reaches(int token) const { return token < end_; }

    // A whole run is inside the row, and the tokens before it are all inside or all outside. So one comparison tells.
    struct WholeRuns {
        int first;
        unsigned span;

        [[nodiscard]] CW_DEVICE bool hold(int token) const { return static_cast<unsigned>(token - first) < span; }
    };

    // None, unless the inputs are aligned as the output is.
    [[nodiscard]] CW_DEVICE WholeRuns whole_runs(bool aligned) const {
        const int first = begin_ > 0 ? begin_ + most_taps : 0;
        return {opaque(first), opaque(static_cast<unsigned>(aligned ? larger(0, end_ - length + 1 - first) : 0))};
    }

    // For a whole run. `x` points at it.
    [[nodiscard]] CW_DEVICE InputRun<T> fetch(const T* x, const uint32_t* words, int token) const {
        InputRun<T> run{load_constant<RawTokens<T>>(x), {}, unbroken_word(problem_)};
        if (token != begin_) run.before = load_constant<RawTokens<T, most_taps>>(x - most_taps);
        if (words != nullptr) run.masks = load_constant<uint32_t>(words + batch * problem_.length + origin_ + token);
        return run;
    }

    // For any run.
    [[nodiscard]] CW_DEVICE InputRun<T> gather(const T* x, const uint32_t* words, int token) const {
        return {gather<length>(x, token), gather<most_taps>(x - most_taps, token - most_taps),
                masks_from(words, problem_, batch, origin_ + token)};
    }

    // Element by element, with zeros outside the row.
    template <int Count>
    [[nodiscard]] CW_DEVICE RawTokens<T, Count> gather(const T* first, int token) const {
        const uint32_t inside = inside_from(token);
        Vector<T, Count> elements{};
        CW_UNROLL
        for (int offset = 0; offset < Count; ++offset) {
            if ((inside & 1U << offset) != 0) elements[offset] = load_constant<T>(first + offset);
        }
        return bit_cast<RawTokens<T, Count>>(elements);
    }

    // To the output.
    CW_DEVICE void write(T* first, int token, const Vector<float, length>& values) const {
        const Vector<T, length> elements = from_floats<T>(values);
        if (token >= begin_ && token + length <= end_) return store(first, bit_cast<RawTokens<T>>(elements));
        const uint32_t inside = inside_from(token);
        CW_UNROLL
        for (int offset = 0; offset < length; ++offset) {
            if ((inside & 1U << offset) != 0) store(first + offset, elements[offset]);
        }
    }

    int64_t batch;
    int64_t channel;
    int64_t index;
    bool exists; // the last block may have teams to spare

  private:
    [[nodiscard]] CW_DEVICE T* row_of(const Signal& signal) const {
        return static_cast<T*>(signal.first.data) + batch * signal.batch_stride + channel * signal.first.column_stride;
    }

    // A bit for each token of a run that lies in the row.
    [[nodiscard]] CW_DEVICE uint32_t inside_from(int token) const {
        const auto below = [&](int bound) CW_INLINE_LAMBDA {
            return (1U << (larger(token, smaller(bound, token + length)) - token)) - 1;
        };
        return below(end_) & ~below(begin_);
    }

    const Convolution& problem_;
    int64_t origin_;
    int begin_; // of the row
    int end_;
};

} // namespace cw::causal_conv
