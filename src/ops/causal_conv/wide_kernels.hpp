// The forward and backward passes of a filter that is too wide for a window in registers. A thread computes one result
// straight from the formula, and leaves it to the cache to share the inputs with its neighbours.
#pragma once

#include "ops/causal_conv/inputs.hpp"

namespace cw::causal_conv {

// One channel of one token, and the sequence that holds it.
class Element {
  public:
    CW_DEVICE Element(const Convolution& problem, const Sequences& all, int64_t batch, int64_t token, int64_t channel)
        : channel(channel), index(all.index_at(batch, token)), sequence(all.at(index)),
          position(token - sequence.tokens.first), problem_(problem), all_(all) {}

    // Neighbouring numbers are neighbours along the shorter of `model`'s strides.
    static CW_DEVICE Element numbered(const Convolution& problem, const Sequences& all, const Signal& model,
                                      int64_t number) {
        const bool by_time = model.runs_along_time();
        const Quotient inner = divide(number, by_time ? problem.length : problem.channels);
        const Quotient outer = divide(inner.whole, by_time ? problem.channels : problem.length);
        return {problem, all, outer.whole, by_time ? inner.rest : outer.rest, by_time ? outer.rest : inner.rest};
    }

    // The other members mean something only if it has one.
    [[nodiscard]] CW_DEVICE bool has_sequence() const {
        return sequence.slot.live && position >= 0 && position < sequence.tokens.length && id_at(position) >= 0;
    }

    // Whether it and the input `distance` tokens on, which may lie in the initial state, are of one sequence.
    [[nodiscard]] CW_DEVICE bool meets(int distance) const {
        const int64_t other = position + distance;
        if (other < 0) return sequence.continues;
        return other < sequence.tokens.length && id_at(other) == id_at(position);
    }

    [[nodiscard]] CW_DEVICE float input(int lag) const {
        return Inputs(problem_, all_, sequence, channel).at(position - lag);
    }

    [[nodiscard]] CW_DEVICE float sum() const {
        float sum = bias_of(problem_, channel);
        CW_NO_UNROLL
        for (int lag = 0; lag < problem_.width; ++lag) {
            if (meets(-lag)) sum += tap_of(problem_, channel, lag) * input(lag);
        }
        return sum;
    }

    [[nodiscard]] CW_DEVICE float read(const Signal& signal) const { return ElementRuns::read(in(signal), 0, 0); }
    CW_DEVICE void write(const Signal& signal, float value) const { ElementRuns::write(in(signal), 0, 0, {value}); }

    int64_t channel;
    int64_t index; // of the sequence
    Sequence sequence;
    int64_t position; // in the sequence

  private:
    [[nodiscard]] CW_DEVICE int64_t id_at(int64_t token) const {
        return all_.ids.present() ? all_.ids.at(token, sequence.row) : 0;
    }

    [[nodiscard]] CW_DEVICE FloatMatrix in(const Signal& signal) const {
        return signal.from(sequence.row, sequence.tokens.first + position, channel);
    }

    const Convolution& problem_;
    const Sequences& all_;
};

struct WideKernel : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;

    // At least one, as a row of no tokens may still have a bad length.
    static CW_HOST_DEVICE int64_t blocks_for(int64_t items) { return larger<int64_t>(divide_up(items, threads), 1); }
};

// The activation of each sum, for the forward pass; or, for the backward pass, the gradient of each sum.
template <class Problem>
struct WideSums : WideKernel {
    struct Params {
        Problem problem;
        Signal results;
    };

    static CW_DEVICE float result_of(const Forward& problem, const Element& element) {
        return problem.has_silu ? silu(element.sum()) : element.sum();
    }

    static CW_DEVICE float result_of(const Backward& problem, const Element& element) {
        return element.read(problem.dy) * (problem.has_silu ? silu_slope(element.sum()) : 1);
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Problem& problem = params.problem;
        const int64_t number = block * threads + thread_index();
        problem.sequences.count_bad(problem.bad_count, number, blocks_for(problem.elements()) * threads);
        if (number >= problem.elements()) return;
        const Element element = Element::numbered(problem, problem.sequences, params.results, number);
        element.write(params.results, element.has_sequence() ? result_of(problem, element) : 0);
    }
};

struct WideGradientParams {
    Backward problem;
    Signal dsums;
};

// dx, and after its elements those of dinitial_state.
struct WideInputGradients : WideKernel {
    using Params = WideGradientParams;

    static CW_HOST_DEVICE int64_t items(const Backward& problem) {
        const Sequences& all = problem.sequences;
        return problem.elements() +
               (problem.dinitial_state.present() ? all.count() * problem.channels * all.history : 0);
    }

    // Of the input at `position`, which is negative in the initial state. `is_seen(lag)` says whether the token that
    // much later uses it.
    template <class IsSeen>
    static CW_DEVICE float gradient_of(const Params& params, const Sequence& sequence, int64_t index, int64_t channel,
                                       int64_t position, const IsSeen& is_seen) {
        const Backward& problem = params.problem;
        const FloatMatrix dsums = params.dsums.from(sequence.row, sequence.tokens.first, channel);
        const int64_t entry = position - (sequence.tokens.length - problem.sequences.history);
        float total = ElementRuns::read(problem.dlast_state.from(index, 0, channel), entry, 0,
                                        problem.dlast_state.present() && entry >= 0);
        CW_NO_UNROLL
        for (int lag = 0; lag < problem.width; ++lag) {
            if (is_seen(lag)) total += tap_of(problem, channel, lag) * ElementRuns::read(dsums, position + lag, 0);
        }
        return total;
    }

    static CW_DEVICE void write_dx(const Params& params, int64_t number) {
        const Backward& problem = params.problem;
        const Element element = Element::numbered(problem, problem.sequences, problem.dx, number);
        if (!element.has_sequence()) return element.write(problem.dx, 0);
        element.write(problem.dx,
                      gradient_of(params, element.sequence, element.index, element.channel, element.position,
                                  [&](int lag) CW_INLINE_LAMBDA { return element.meets(lag); }));
    }

    static CW_DEVICE void write_dinitial_state(const Params& params, int64_t number) {
        const Backward& problem = params.problem;
        const int64_t history = problem.sequences.history;
        const Quotient by_entry = divide(number, history);
        const Quotient by_channel = divide(by_entry.whole, problem.channels);
        const Sequence sequence = problem.sequences.at(by_channel.whole);
        const int64_t position = by_entry.rest - history;
        const auto is_seen = [&](int lag) CW_INLINE_LAMBDA {
            return position + lag >= 0 && position + lag < sequence.tokens.length;
        };
        const float gradient = sequence.continues
                                   ? gradient_of(params, sequence, by_channel.whole, by_channel.rest, position, is_seen)
                                   : 0;
        ElementRuns::write(problem.dinitial_state.from(by_channel.whole, by_entry.rest, by_channel.rest), 0, 0,
                           {gradient});
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const int64_t number = block * threads + thread_index();
        const int64_t elements = params.problem.elements();
        if (number < elements) return write_dx(params, number);
        if (number < items(params.problem)) write_dinitial_state(params, number - elements);
    }
};

// A block sums one tap of dweight, or dbias, over all the tokens. A team's lanes take neighbouring channels.
struct WideFilterGradients : WideKernel {
    struct Params : WideGradientParams {
        int team_shift;
    };

    struct SharedStorage {
        Vector<float, 1> terms[threads];
        float sums[threads];
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Backward& problem = params.problem;
        const Team<threads> team(params.team_shift);
        const Quotient place = divide(block, problem.width + 1);
        const auto lag = static_cast<int>(place.rest);
        const bool is_bias = lag == problem.width;
        if (is_bias ? !problem.dbias.present() : !problem.dweight.present()) return;
        const int64_t channel = place.whole * team.lanes + team.lane;

        float sum = 0;
        CW_NO_UNROLL
        for (int64_t token = team.index; token < problem.batch * problem.length && channel < problem.channels;
             token += team.count) {
            const Quotient row = divide(token, problem.length);
            const Element element(problem, problem.sequences, row.whole, row.rest, channel);
            if (!element.has_sequence() || (!is_bias && !element.meets(-lag))) continue;
            sum += element.read(params.dsums) * (is_bias ? 1 : element.input(lag));
        }
        team.sum_over_teams(Vector<float, 1>{sum}, shared.terms, shared.sums, team.lanes);
        if (team.index != 0 || channel >= problem.channels) return;
        if (is_bias) return ElementRuns::write(problem.dbias, 0, channel, {shared.sums[team.lane]});
        ElementRuns::write(problem.dweight, channel, problem.width - 1 - lag, {shared.sums[team.lane]});
    }
};

} // namespace cw::causal_conv
