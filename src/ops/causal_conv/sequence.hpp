#pragma once

#include "ops/causal_conv/filter.hpp"

namespace cw::causal_conv {

// One sequence. Whatever the index tensors hold, it lies within the batch and the pool.
struct Sequence {
    int64_t batch;
    int64_t begin = 0;
    int64_t length;
    int64_t slot = -1;
    bool has_initial_state = false;
    bool was_clamped = false;

    CW_DEVICE Sequence(const Convolution& problem, const Sequences& all, int64_t index)
        : batch(all.starts.present() ? 0 : index), length(problem.length) {
        if (all.count == 0) return; // a packed row may have tokens and no sequence
        slot = all.slots.of(index);
        const auto in_row = [&](int64_t token) CW_INLINE_LAMBDA {
            was_clamped = was_clamped || token < begin || token > problem.length;
            return larger(begin, smaller(token, problem.length));
        };
        if (all.lengths.present()) length = in_row(all.lengths.at(index));
        if (all.starts.present()) {
            begin = in_row(all.starts.at(index));
            length = in_row(all.starts.at(index + 1)) - begin;
        }
        has_initial_state = !skipped() && all.initial_state.present() &&
                            (!all.has_initial_state.present() || all.has_initial_state.at(index) != 0);
    }

    [[nodiscard]] CW_DEVICE bool skipped() const { return slot < 0; }
};

// The only sequence that can hold the token: if they are packed, the last that starts at or before it.
CW_DEVICE int64_t sequence_at(const Sequences& all, int64_t batch, int64_t token) {
    if (!all.starts.present()) return batch;
    int64_t low = 0;
    for (int64_t high = all.count; high - low > 1;) {
        const int64_t middle = low + (high - low) / 2;
        if (all.starts.at(middle) <= token) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}

// Each of a launch's `threads` calls it, and they share out the sequences.
CW_DEVICE void count_bad_sequences(const Convolution& problem, const Sequences& all, int64_t* counter, int64_t thread,
                                   int64_t threads) {
    if (counter == nullptr) return;
    int64_t bad = 0;
    CW_NO_UNROLL
    for (int64_t index = thread; index < all.count; index += threads) {
        if (Sequence(problem, all, index).was_clamped || all.slots.is_bad(index)) ++bad;
    }
    if (bad != 0) atomic_add<int64_t>(counter, bad);
}

// One channel of a sequence that is not skipped, with its initial state at negative tokens and zeros on both sides.
class Inputs {
  public:
    CW_DEVICE Inputs(const Convolution& problem, const Sequences& all, const Sequence& sequence, int64_t channel)
        : x_(problem.x.from(sequence.batch, sequence.begin, channel)),
          state_(all.initial_state.from(sequence.slot, all.history, channel)), length_(sequence.length),
          history_(sequence.has_initial_state ? all.history : 0) {}

    [[nodiscard]] CW_DEVICE float at(int64_t token) const {
        const ElementRuns::Raw before = ElementRuns::fetch(state_, token, 0, token < 0 && token >= -history_);
        const ElementRuns::Raw within = ElementRuns::fetch(x_, token, 0, token >= 0 && token < length_);
        return token < 0 ? ElementRuns::floats(state_, before)[0] : ElementRuns::floats(x_, within)[0];
    }

    // Ready for `token` to be pushed.
    [[nodiscard]] CW_DEVICE Window window_before(int64_t token) const {
        return {{at(token - 1), at(token - 2), at(token - 3), 0}};
    }

  private:
    FloatMatrix x_;
    FloatMatrix state_; // from its end
    int64_t length_;
    int64_t history_;
};

} // namespace cw::causal_conv
