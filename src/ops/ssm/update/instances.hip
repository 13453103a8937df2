// The decode step's instances.
#include "dispatch/rates.hpp"
#include "ops/ssm/update/kernel.hpp"

namespace cw::ssm {
namespace {

template <class State>
void launch_update(const Queue& queue, const UpdateProblem& problem) {
    using Kernel = UpdateKernel<State>;
    int quad_shift = 2;
    while (4 << quad_shift < problem.states) ++quad_shift;
    const int block_channels = (Kernel::threads * Kernel::thread_quads) >> quad_shift;
    const int64_t head_blocks = divide_up(problem.head_channels, block_channels);
    // Several rows to a block only where that still leaves each unit several rounds of blocks.
    const int64_t row_blocks = problem.heads * head_blocks;
    const int64_t wanted_blocks = int64_t{4} * Kernel::resident_blocks * queue.device.compute_units;
    const int block_rows = static_cast<int>(std::clamp<int64_t>(problem.batch * row_blocks / wanted_blocks, 1, 8));
    launch<Kernel>(queue, {divide_up(problem.batch, block_rows) * row_blocks},
                   {problem, quad_shift, block_channels, block_rows, head_blocks});
}

double streaming_cost(const Device& device, const UpdateProblem& problem) {
    const auto channels = static_cast<double>(problem.batch * problem.heads * problem.head_channels);
    return 2 * channels * problem.states * float_bytes(problem.state.first.dtype) / rates_of(device).memory_bytes;
}

bool has_aligned_quads(const Field& field) {
    return field.state_stride == 1 && is_aligned(field.first.data, 4 * float_bytes(field.first.dtype)) &&
           field.row_stride % 4 == 0 && field.group_stride % 4 == 0 && field.channel_stride % 4 == 0;
}

struct VectorUpdate {
    using Arch = AnyChip;

    static Offer assess(const Device& device, const UpdateProblem& problem) {
        if (problem.states % 4 != 0) return Offer::refuse("the number of states is not a multiple of 4");
        if (!has_aligned_quads(problem.state)) return Offer::refuse("the states are not in aligned runs of four");
        if (problem.a.first.dtype != CW_F32) return Offer::refuse("it takes an f32 a only");
        if (problem.a.state_stride != 0 && !has_aligned_quads(problem.a)) {
            return Offer::refuse("a is neither in aligned runs of four nor the same for all states");
        }
        return Offer::accept(launch_cost + streaming_cost(device, problem));
    }

    static void launch(const Queue& queue, const UpdateProblem& problem, void* /*workspace*/) {
        dispatch_float_type(problem.state.first.dtype,
                            [&]<class State>(State) { launch_update<State>(queue, problem); });
    }
};

struct GeneralUpdate {
    using Arch = AnyChip;

    static Offer assess(const Device& device, const UpdateProblem& problem) {
        return Offer::accept(launch_cost + 2 * streaming_cost(device, problem));
    }

    static void launch(const Queue& queue, const UpdateProblem& problem, void* /*workspace*/) {
        launch_update<void>(queue, problem);
    }
};

} // namespace

void add_update_instances(Table<UpdateProblem>& table) {
    table.add<VectorUpdate>("vector");
    table.add<GeneralUpdate>("general");
}

} // namespace cw::ssm
