// The instances that take every problem, in true f32.
#include "ops/attention/instances.hpp"

namespace cw::attention {

template <int WaveSize>
struct SlicedForwardRow {
    using Kernel = SlicedForwardKernel<WaveSize>;
    using Arch = typename Kernel::Arch;

    static Offer assess(const Device& device, const Forward& problem) {
        const Profile profile = sliced_profile<Kernel>(device, problem.in, passes_over(problem.o));
        const Splits splits = plan_splits(device, profile, problem, nullptr);
        return Offer::accept(estimate(device, profile, problem.in, 2, splits.count), splits.workspace_bytes);
    }

    static void launch(const Queue& queue, const Forward& problem, void* workspace) {
        const Profile profile = sliced_profile<Kernel>(queue.device, problem.in, 1);
        const Splits splits = plan_splits(queue.device, profile, problem, workspace);
        const ForwardParams params{problem.in, splits.exist() ? splits.o : problem.o,
                                   splits.exist() ? splits.lse : problem.lse,
                                   make_order(queue.device, problem.in, Kernel::own_lines, false), splits.count};
        cw::launch<Kernel>(queue, {params.order.count() * Kernel::blocks_a_tile(params)}, params);
        combine_splits(queue, problem, splits);
    }
};

struct F32Bias : BiasTiling<1> {
    static constexpr bool tuned = false;
};

template <int WaveSize>
struct F32Backward {
    template <class>
    using Fragment = F32Fragment<WaveSize>;
};

template <int WaveSize>
struct F32BackwardRow {
    using Row = SlicedBackwardRow<F32Backward<WaveSize>::template Fragment, F32Bias>;
    using Arch = typename Row::Arch;

    // Huge scores must be summed as the forward pass summed them, or they do not meet its log-sum-exp.
    static Offer assess(const Device& device, const Backward& problem) {
        if (problem.in.q.first.dtype != CW_F32 && !device.has(feature::fma_only))
            return Offer::refuse("16-bit operands go to the matrix units");
        return Row::assess(device, problem);
    }

    static void launch(const Queue& queue, const Backward& problem, void* workspace) {
        Row::launch(queue, problem, workspace);
    }
};

void add_sliced_instances(Table<Forward>& table) { table.add_for_each_wave_size<SlicedForwardRow>("sliced_f32"); }

void add_sliced_instances(Table<Backward>& table) { table.add_for_each_wave_size<F32BackwardRow>("sliced_f32"); }

} // namespace cw::attention
