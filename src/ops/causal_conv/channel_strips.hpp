// What the two channel-last kernels share. A thread takes a strip: one run of channels over some tokens, along which it
// slides a window in its registers. A team's lanes take neighbouring runs, and a block's teams neighbouring tokens.
#pragma once

#include "ops/causal_conv/filter.hpp"

namespace cw::causal_conv {

// How each row of the batch is cut among threads.
struct Strips {
    int team_shift;
    int tokens; // of each
    int64_t in_a_row;
    int64_t channel_blocks;
};

template <class Runs, int Threads>
struct Strip {
    int64_t part; // blocks of one part differ only in their channels
    int64_t block_channel;
    int64_t channel;
    int64_t batch;
    int64_t first;
    int room; // tokens from the first to the end of the row; 0 for a thread to spare

    CW_DEVICE Strip(const Convolution& problem, const Strips& strips, const Team<Threads>& team, int64_t block) {
        const Quotient by_block = divide(block, strips.channel_blocks);
        const Quotient by_row = divide(by_block.whole * team.count + team.index, strips.in_a_row);
        part = by_block.whole;
        block_channel = by_block.rest * team.lanes * Runs::length;
        channel = block_channel + team.lane * Runs::length;
        batch = by_row.whole;
        first = by_row.rest * strips.tokens;
        room = batch < problem.batch && channel < problem.channels ? within_tile(problem.length - first, INT32_MAX) : 0;
    }

    [[nodiscard]] CW_DEVICE FloatMatrix of(const Signal& signal, int tokens_earlier = 0) const {
        return signal.from(batch, first - tokens_earlier, channel);
    }
};

// Walks down a strip's tokens with one addition each.
template <class Runs>
class Cursor {
  public:
    CW_DEVICE explicit Cursor(const FloatMatrix& first)
        : token_(first), step_(first.row_stride * float_bytes(Runs::dtype != CW_NONE ? Runs::dtype : first.dtype)) {}

    CW_DEVICE typename Runs::Raw fetch(bool wanted) {
        const typename Runs::Raw raw = Runs::fetch(token_, 0, 0, wanted);
        advance();
        return raw;
    }

    CW_DEVICE void write(const Vector<float, Runs::length>& values, bool wanted) {
        if (wanted) Runs::write(token_, 0, 0, values);
        advance();
    }

  private:
    CW_DEVICE void advance() { token_.data = static_cast<char*>(token_.data) + step_; }

    FloatMatrix token_;
    int64_t step_;
};

// The windows of a run of channels.
template <class Runs>
class Windows {
  public:
    // Starts to load the tokens before the strip, of which `earlier` exist. `cursor` is at the first of them.
    CW_DEVICE Windows(const FloatMatrix& x, Cursor<Runs>& cursor, int64_t earlier) : x_(x) {
        CW_UNROLL
        for (int lag = most_taps - 1; lag > 0; --lag) before_[lag - 1] = cursor.fetch(lag <= earlier);
    }

    CW_DEVICE void prime() {
        CW_UNROLL
        for (int lag = most_taps - 1; lag > 0; --lag) push(before_[lag - 1]);
    }

    CW_DEVICE void push(const typename Runs::Raw& raw) {
        const auto inputs = Runs::floats(x_, raw);
        CW_UNROLL
        for (int index = 0; index < Runs::length; ++index) windows_[index].push(inputs[index]);
    }

    [[nodiscard]] CW_DEVICE const Window& operator[](int index) const { return windows_[index]; }

  private:
    const FloatMatrix& x_;
    typename Runs::Raw before_[most_taps - 1];
    Window windows_[Runs::length]{};
};

} // namespace cw::causal_conv
