#include "dispatch/rates.hpp"
#include "ops/recurrent/plan.hpp"
#include "ops/recurrent/walk/step_kernel.hpp"

namespace cw::recurrent {
namespace {

template <int WaveSize>
struct StepRow {
    using Arch = Wave<WaveSize>;

    static Offer assess(const Device& device, const Forward& in) {
        if (in.length() != 1 || in.sequences.tokens.are_ragged() || in.saves.columns > 0)
            return Offer::refuse("it takes one token in each row, and saves no states");
        const auto is_whole = [](const StateView& pool) {
            return PatchState<WaveSize, 128>::is_whole(pool.first, pool.quads);
        };
        if (!in.initial_state.present() || !is_whole(in.initial_state) ||
            (in.last_state.present() && !is_whole(in.last_state)))
            return Offer::refuse(
                "it needs aligned states, with values in multiples of 16 and keys in multiples of a wave");
        const double bytes =
            2.0 * in.batch * in.heads * in.value_size * in.key_size * float_bytes(in.initial_state.first.dtype);
        return Offer::accept(launch_cost + bytes / rates_of(device).memory_bytes);
    }

    static void launch(const Queue& queue, const Forward& in, void* /*workspace*/) {
        const Walk walk = forward_walk(in);
        const Grid grid{int64_t{in.batch} * in.heads * walk.slabs};
        in.key_size <= 128 ? cw::launch<StepKernel<WaveSize, 128>>(queue, grid, walk)
                           : cw::launch<StepKernel<WaveSize, 256>>(queue, grid, walk);
    }
};

} // namespace

void add_step_rows(Table<Forward>& table) {
    table.add<StepRow<32>>("step");
    table.add<StepRow<64>>("step");
}

} // namespace cw::recurrent
