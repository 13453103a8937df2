#pragma once

#include "ops/causal_conv/filter.hpp"

namespace cw::causal_conv {

// One channel of a sequence that is not skipped, with its initial state at negative tokens and zeros on both sides.
class Inputs {
  public:
    CW_DEVICE Inputs(const Convolution& problem, const Sequences& all, const Sequence& sequence, int64_t channel)
        : x_(problem.x.from(sequence.row, sequence.tokens.first, channel)),
          state_(all.initial_state.from(sequence.slot.index, all.history, channel)), length_(sequence.tokens.length),
          history_(sequence.continues ? all.history : 0) {}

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
