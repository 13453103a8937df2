// A decode step. It is bound by latency, so a thread takes one channel of one row and starts all its loads at once.
#include "dispatch/rates.hpp"
#include "ops/causal_conv/filter.hpp"

namespace cw::causal_conv {

struct UpdateKernel : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 128;
    using Params = Update;

    // Moves what the new tokens leave of a state that is not a ring. Its latest entries are in `window` already.
    static CW_DEVICE void shift(const Update& problem, const FloatMatrix& state, const Window& window) {
        const int64_t kept = problem.history - problem.length;
        CW_NO_UNROLL
        for (int64_t entry = 0; entry < kept - (most_taps - 1); ++entry) {
            ElementRuns::write(state, entry, 0, {ElementRuns::read(state, entry + problem.length, 0)});
        }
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

        const int64_t slot = problem.slots.of(batch);
        if (slot < 0) {
            if (problem.bad_count != nullptr && channel == 0 && problem.slots.is_bad(batch)) {
                atomic_add<int64_t>(problem.bad_count, 1);
            }
            CW_NO_UNROLL
            for (int64_t token = 0; token < problem.length; ++token) ElementRuns::write(y, token, 0, {0});
            return;
        }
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

namespace {

struct General {
    using Arch = AnyChip;

    static Offer assess(const Device& /*device*/, const Update& /*problem*/) { return Offer::accept(launch_cost); }

    static void launch(const Queue& queue, const Update& problem, void* /*workspace*/) {
        cw::launch<UpdateKernel>(queue, {divide_up(problem.batch * problem.channels, UpdateKernel::threads)}, problem);
    }
};

} // namespace

void add_update_instances(Table<Update>& table) { table.add<General>("general"); }

} // namespace cw::causal_conv
