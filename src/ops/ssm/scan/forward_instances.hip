// The tiled forward instances.
#include "ops/ssm/scan/walk_shapes.hpp"

namespace cw::ssm {

template <class Shape, bool Chunked>
struct TiledForward {
    using Arch = typename Shape::Arch;

    static Schedule schedule(const Device& device, const Scan& scan) {
        if constexpr (Chunked) {
            return chunked_schedule(device, scan, Shape::channels, Shape::pace, Shape::summary_pace);
        } else {
            return unchunked_schedule(device, scan, Shape::channels, Shape::pace);
        }
    }

    static Offer assess(const Device& device, const ForwardProblem& problem) {
        const char* refusal = tiled_refusal(problem, {&problem.out, &problem.y}, problem.checkpoints);
        if (refusal != nullptr) return Offer::refuse(refusal);
        const auto [chunks, cost] = schedule(device, problem);
        WorkspaceLayout layout;
        const SummaryLayout summaries(layout, problem, chunks);
        return Offer::accept(cost, layout.bytes());
    }

    static void launch(const Queue& queue, const ForwardProblem& problem, void* workspace) {
        const Partition partition = problem.partition(Shape::channels, schedule(queue.device, problem).chunks);
        const auto signal = [&](const Field& field) { return Signal::of(field, partition.group_channels); };
        WorkspaceLayout layout;
        const WalkParams params{
            problem,
            partition,
            signal(problem.u),
            signal(problem.delta),
            signal(problem.z),
            signal(problem.out),
            signal(problem.y),
            common_access({signal(problem.u), signal(problem.delta), signal(problem.z), signal(problem.out)}),
            problem.last_state,
            static_cast<float*>(problem.checkpoints),
            SummaryLayout(layout, problem, partition.chunks).in(workspace)};
        if constexpr (Chunked) launch_walk<Shape, Walk::state_summary>(queue, params);
        launch_walk<Shape, Walk::scan>(queue, params);
        clear_idle_tokens(queue, problem);
    }
};

template <class Arch>
void add_broad_instances(Table<ForwardProblem>& table) {
    table.add<TiledForward<Broad<Arch>, false>>("tiled");
    table.add<TiledForward<Broad<Arch>, true>>("tiled_chunked");
}

void add_tiled_instances(Table<ForwardProblem>& table) {
    add_broad_instances<Wave<64>>(table);
    add_broad_instances<SmallSharedWave32>(table);
    add_broad_instances<Ampere>(table);
    table.add<TiledForward<Narrow, false>>("tiled_narrow");
}

} // namespace cw::ssm
