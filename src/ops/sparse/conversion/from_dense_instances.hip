#include "dispatch/workspace.hpp"
#include "ops/sparse/algorithms.hpp"
#include "ops/sparse/conversion/from_dense_kernels.hpp"
#include "ops/sparse/costs.hpp"

namespace cw::sparse {
namespace {

template <int WaveSize, bool Stashes>
struct SegmentRow {
    using Arch = Wave<WaveSize>;

    struct Plan {
        int64_t per_row;
        int64_t segments;
        int stash_size = 0;
        WorkspaceLayout layout;
        size_t nonzeros;
        size_t places;
        size_t scratch;
        size_t stashes;

        explicit Plan(const FromDense& problem)
            : per_row(std::max<int64_t>(divide_up(problem.dense.columns, segment_columns), 1)),
              segments(problem.dense.rows * per_row), nonzeros(layout.add((segments + 1) * sizeof(int64_t))),
              places(layout.add((segments + 1) * sizeof(int64_t))),
              scratch(layout.add(scan_scratch_bytes(segments + 1))) {
            // Twice a segment's share of the capacity, which few overflow unless the nonzeros are clustered.
            const Matrix& b = problem.result.b;
            if (Stashes && segments > 0) {
                stash_size =
                    within_tile(std::min(2 * divide_up(b.entries, segments) + 2, b.column_count), segment_columns);
            }
            stashes = layout.add(segments * stash_size * 2 * std::max(b.values.bytes, 4));
        }
    };

    static Offer assess(const Device& device, const FromDense& problem) {
        const double written = problem.result.b.bytes();
        const double bytes = problem.dense.bytes() + written + (Stashes ? 2 * written : problem.dense.bytes());
        return Offer::accept(5 * launch_cost + memory_time(device, bytes), Plan(problem).layout.bytes());
    }

    template <class Bits>
    static void find_and_place(const Queue& queue, const Segments& segments, void* scratch) {
        static_assert(sizeof(Nonzero<Bits>) == 2 * std::max<size_t>(sizeof(Bits), 4));
        const Grid grid{divide_up(segments.count + 1, SegmentKernel<WaveSize, Bits>::waves)};
        cw::launch<CountNonzeros<WaveSize, Bits>>(queue, grid, segments);
        exclusive_sums(queue, segments.nonzeros, segments.places, segments.count + 1, scratch);
        cw::launch<PlaceNonzeros<WaveSize, Bits>>(queue, grid, segments);
    }

    static void launch(const Queue& queue, const FromDense& problem, void* workspace) {
        const Plan plan(problem);
        const Matrix& b = problem.result.b;
        const Segments segments{problem.dense,
                                problem.result,
                                plan.per_row,
                                plan.segments,
                                plan.stash_size,
                                workspace_part(workspace, plan.stashes),
                                workspace_part<int64_t>(workspace, plan.nonzeros),
                                workspace_part<int64_t>(workspace, plan.places)};
        void* const scratch = workspace_part(workspace, plan.scratch);
        switch (b.values.bytes) {
        case 2: find_and_place<uint16_t>(queue, segments, scratch); break;
        case 4: find_and_place<uint32_t>(queue, segments, scratch); break;
        case 8: find_and_place<uint64_t>(queue, segments, scratch); break;
        default: find_and_place<Bits128>(queue, segments, scratch);
        }
        const int64_t blocks =
            clamped<int64_t>(ItemKernel::grid_for(b.entries).blocks, 1, 4 * queue.device.compute_units);
        cw::launch<FinishNonzeros>(queue, {blocks}, {problem.result, segments.places + segments.count, blocks});
    }
};

template <int WaveSize>
using OnePassRow = SegmentRow<WaveSize, true>;
template <int WaveSize>
using TwoPassRow = SegmentRow<WaveSize, false>;

} // namespace

void add_from_dense_instances(Table<FromDense>& table) {
    table.add_for_each_wave_size<OnePassRow>("one_pass");
    table.add_for_each_wave_size<TwoPassRow>("two_passes");
}

} // namespace cw::sparse
