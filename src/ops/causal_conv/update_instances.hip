// A decode step. It is bound by latency, so a thread takes one channel of one row and starts all its loads at once.
#include "crosswave/causal_conv.h"
#include "dispatch/rates.hpp"
#include "ops/causal_conv/filter.hpp"

namespace cw::causal_conv {

// Negative if it is padding, or past the pool. A row's first channel counts it if it is bad.
CW_DEVICE int64_t checked_slot(const Update& problem, int64_t batch, int64_t channel) {
    if (problem.bad_count != nullptr && channel == 0)
        add_to_counter(problem.bad_count, problem.slots.is_bad(batch) ? 1 : 0);
    const Slot slot = problem.slots.of(batch);
    return slot.live ? slot.index : -1;
}

CW_DEVICE void skip_row(const Update& problem, const FloatMatrix& y) {
    CW_NO_UNROLL
    for (int64_t token = 0; token < problem.length; ++token) ElementRuns::write(y, token, 0, {0});
}

// Fills the first `count` entries of a state that is not a ring with those that the new tokens push down.
CW_DEVICE void move_down(const Update& problem, const FloatMatrix& state, int64_t count) {
    CW_NO_UNROLL
    for (int64_t entry = 0; entry < count; ++entry) {
        ElementRuns::write(state, entry, 0, {ElementRuns::read(state, entry + problem.length, 0)});
    }
}

struct UpdateKernel : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 128;
    using Params = Update;

    // Moves what the new tokens leave of a state that is not a ring. Its latest entries are in `window` already.
    static CW_DEVICE void shift(const Update& problem, const FloatMatrix& state, const Window& window) {
        const int64_t kept = problem.history - problem.length;
        move_down(problem, state, kept - (most_taps - 1));
        CW_UNROLL
        for (int lag = 1; lag < most_taps; ++lag) {
            if (lag <= kept) ElementRuns::write(state, kept - lag, 0, {window.at[lag - 1]});
        }
    }

    static CW_DEVICE void run(const Update& problem, SharedStorage& /*shared*/, int64_t block) {
        const Quotient place = divide(block * threads + thread_index(), problem.channels);
        const int64_t batch = place.whole;
        const int64_t channel = place.rest;
        if (batch >= problem.batch) return;
        const FloatMatrix x = problem.x.from(batch, 0, channel);
        const FloatMatrix y = problem.y.from(batch, 0, channel);
        ElementRuns::Raw input = ElementRuns::fetch(x, 0, 0, true);

        const int64_t slot = checked_slot(problem, batch, channel);
        if (slot < 0) return skip_row(problem, y);
        const FloatMatrix state = problem.state.from(slot, 0, channel);
        const int64_t history = problem.history;
        const bool is_ring = problem.ring_positions.present();
        // The entry after the latest. Negative ones count from the end.
        const int64_t position = is_ring ? problem.ring_positions.at(batch) % history : 0;
        const auto wrapped = [&](int64_t entry) CW_INLINE_LAMBDA { return entry < 0 ? entry + history : entry; };

        ElementRuns::Raw latest[most_taps - 1];
        CW_UNROLL
        for (int lag = 1; lag < most_taps; ++lag) {
            latest[lag - 1] = ElementRuns::fetch(state, wrapped(wrapped(position) - lag), 0, lag <= history);
        }
        const Filter filter = load_filters<1>(problem, channel)[0];
        Window window{};
        CW_UNROLL
        for (int lag = most_taps - 1; lag > 0; --lag) window.push(ElementRuns::floats(state, latest[lag - 1])[0]);
        if (!is_ring) shift(problem, state, window);

        int64_t entry = is_ring ? wrapped(position) : history - problem.length;
        CW_NO_UNROLL
        for (int64_t token = 0; token < problem.length; ++token) {
            window.push(ElementRuns::floats(x, input)[0]);
            input = ElementRuns::fetch(x, token + 1, 0, token + 1 < problem.length);
            ElementRuns::write(y, token, 0, {filter.output(window, first_taps(problem.width), problem.has_silu)});
            if (entry >= 0) ElementRuns::write(state, entry, 0, {window.at[0]});
            if (++entry == history) entry = 0;
        }
    }
};

// A wide filter's window is a ring in shared memory. Neither tensor could stand in for it: y may overwrite x, and the
// state may be of a narrower type.
struct WideUpdateKernel : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 128;
    static constexpr int window_floats = 4 * CW_CAUSAL_CONV_MAX_WIDTH;
    using Params = Update;

    struct SharedStorage {
        float windows[window_floats]; // [width, the block's channels]
    };

    static CW_HOST_DEVICE int block_channels(const Update& problem) {
        return smaller(window_floats / problem.width, int{threads});
    }

    static CW_DEVICE void run(const Update& problem, SharedStorage& shared, int64_t block) {
        const int pitch = block_channels(problem);
        const Quotient place = divide(block * pitch + thread_index(), problem.channels);
        const int64_t batch = place.whole;
        const int64_t channel = place.rest;
        if (thread_index() >= pitch || batch >= problem.batch) return;
        const FloatMatrix x = problem.x.from(batch, 0, channel);
        const FloatMatrix y = problem.y.from(batch, 0, channel);
        const int64_t slot = checked_slot(problem, batch, channel);
        if (slot < 0) return skip_row(problem, y);

        const FloatMatrix state = problem.state.from(slot, 0, channel);
        const int64_t history = problem.history;
        const bool is_ring = problem.ring_positions.present();
        const int64_t position = is_ring ? (problem.ring_positions.at(batch) % history + history) % history : 0;
        int latest = 0; // the current token's place in the window
        const auto input = [&](int lag) CW_INLINE_LAMBDA {
            return &shared.windows[(latest - lag + (lag > latest ? problem.width : 0)) * pitch + thread_index()];
        };
        for (int lag = 1; lag < problem.width; ++lag) {
            *input(lag) = ElementRuns::read(state, position - lag + (lag > position ? history : 0), 0);
        }
        if (!is_ring) move_down(problem, state, history - problem.length);

        int64_t entry = is_ring ? position : history - problem.length;
        CW_NO_UNROLL
        for (int64_t token = 0; token < problem.length; ++token) {
            *input(0) = ElementRuns::read(x, token, 0);
            float sum = bias_of(problem, channel);
            for (int lag = 0; lag < problem.width; ++lag) sum += tap_of(problem, channel, lag) * *input(lag);
            ElementRuns::write(y, token, 0, {problem.has_silu ? silu(sum) : sum});
            if (entry >= 0) ElementRuns::write(state, entry, 0, {*input(0)});
            if (++entry == history) entry = 0;
            if (++latest == problem.width) latest = 0;
        }
    }
};

namespace {

struct General {
    using Arch = AnyChip;

    static Offer assess(const Device& /*device*/, const Update& /*problem*/) { return Offer::accept(launch_cost); }

    static void launch(const Queue& queue, const Update& problem, void* /*workspace*/) {
        const int64_t lines = problem.batch * problem.channels;
        if (!problem.is_wide())
            return cw::launch<UpdateKernel>(queue, {divide_up(lines, UpdateKernel::threads)}, problem);
        cw::launch<WideUpdateKernel>(queue, {divide_up(lines, WideUpdateKernel::block_channels(problem))}, problem);
    }
};

} // namespace

void add_update_instances(Table<Update>& table) { table.add<General>("general"); }

} // namespace cw::causal_conv
