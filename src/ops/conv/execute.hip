// The launches around an implicit product's own: copies and the zero point's table before, split tiles' sums after.
#include "ops/conv/patch_source.hpp"
#include "ops/conv/plan.hpp"
#include "tile/product/pack.hpp"
#include "tile/product/partials.hpp"

namespace cw::conv {

// Fills ConvEpilogue::shifts, a block for each filter.
struct SumTaps : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;
    static_assert(most_taps_on_both_axes * most_taps_on_both_axes / 4 <= threads);

    struct Params {
        Images filter;
        Geometry geometry;
        int channels;
        int filters;
        int zero_point;
        uint32_t* shifts;
    };
    struct SharedStorage {
        int32_t taps[threads];
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const int rows = params.geometry.height.taps.value;
        const int columns = params.geometry.width.taps.value;
        shared.taps[thread_index()] = 0;
        block_sync();

        const int team = threads / (rows * columns); // the threads that share a tap
        const int tap = thread_index() / team;
        if (tap < rows * columns) {
            const int8_t* weights = static_cast<const int8_t*>(params.filter.data) +
                                    params.filter.offset({block, tap / columns, tap % columns});
            int32_t sum = 0;
            for (int channel = thread_index() % team; channel < params.channels; channel += team) {
                sum += weights[channel * params.filter.channel_stride];
            }
            atomic_add(&shared.taps[tap], sum);
        }
        block_sync();

        for (int entry = thread_index(); entry < (rows + 1) * (columns + 1); entry += threads) {
            int32_t sum = 0;
            for (int row = 0; row < entry / (columns + 1); ++row) {
                for (int column = 0; column < entry % (columns + 1); ++column)
                    sum += shared.taps[row * columns + column];
            }
            params.shifts[int64_t{entry} * params.filters + block] = static_cast<uint32_t>(sum * params.zero_point);
        }
    }
};

void execute(const Queue& queue, const Problem& problem, const KernelProfile& kernel, Split split, void* workspace,
             void (*multiply)(const Queue&, const Problem&, const Plan&)) {
    Plan plan = make_plan(queue.device, problem, kernel, split);
    plan.partials.slots = workspace_part<float>(workspace, plan.partials_offset);
    if (plan.x_pack.batches != 0) plan.x.data = plan.x_pack.destination = workspace_part(workspace, plan.x_offset);
    if (plan.filter_pack.batches != 0) {
        plan.filter.data = plan.filter_pack.destination = workspace_part(workspace, plan.filter_offset);
    }
    if (problem.x_zero_point != 0) {
        auto* const shifts = workspace_part<uint32_t>(workspace, plan.shifts_offset);
        const int filters = plan.epilogue.all_filters;
        launch<SumTaps>(
            queue, {filters},
            {problem.filter, plan.epilogue.geometry, problem.channels, filters, problem.x_zero_point, shifts});
        plan.epilogue.shifts = shifts;
    }

    (problem.dtype == CW_I8 ? pack_operands<uint8_t> : pack_operands<uint16_t>)(queue, plan.x_pack, plan.filter_pack);
    multiply(queue, problem, plan);
    reduce_partials(queue, plan.tiles.schedule, plan.partials, plan.epilogue);
}

} // namespace cw::conv
