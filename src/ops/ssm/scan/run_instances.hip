// The instances that scan across lanes, and how many lanes they give a channel.
#include "dispatch/rates.hpp"
#include "ops/ssm/scan/backward_plan.hpp"
#include "ops/ssm/scan/run_gradient_kernel.hpp"
#include "ops/ssm/scan/run_kernel.hpp"
#include "ops/ssm/scan/tiling.hpp"

namespace cw::ssm {
namespace {

const char* run_refusal(const Scan& scan) {
    if (const char* reason = coefficient_refusal(scan)) return reason;
    if (scan.normalizes) return "it does not normalise b and c";
    return scan.states == 0 ? "it needs a state" : nullptr;
}

// A lane's instructions in one round.
struct RunPace {
    double for_tokens;
    double for_a_state;
    double for_a_doubling; // of the lanes, for each state
    double tensors;        // that pass through memory
    int resident_blocks;
};

struct RunSchedule {
    int slab_channels = 0;
    double cost = HUGE_VAL;
};

RunSchedule schedule_runs(const Device& device, const Scan& scan, RunPace pace) {
    constexpr double round_latency = 1500, lone_cycles = 3; // the second is for each instruction of a wave by itself
    const double lanes_a_cycle = device.chip().wave_size == 64 ? 50 : 95;
    const double bytes = pace.tensors * float_bytes(scan.u.first.dtype) *
                         static_cast<double>(scan.batch * scan.channels * scan.length());
    // By elements, a warp's load takes a line of memory for each lane.
    const double scatter =
        scan.u.token_stride == 1 && scan.b.token_stride == 1 && scan.b.state_stride % 4 == 0 ? 1 : 2.5;
    RunSchedule best;
    for (int doublings = 2; doublings <= 5; ++doublings) {
        const int channels = run_threads >> doublings;
        if (channels * scan.states > most_run_cells) continue;
        const int64_t blocks = scan.sequences.count() * scan.partition(channels).slabs();
        const auto on_a_unit = static_cast<double>(divide_up(blocks, device.compute_units));
        const auto rounds = static_cast<double>(divide_up(usual_length(scan), run_tokens << doublings));
        const double instructions =
            scatter * (pace.for_tokens + scan.states * (pace.for_a_state + doublings * pace.for_a_doubling));
        const double issue = on_a_unit * run_threads * instructions / lanes_a_cycle;
        const double latency =
            std::ceil(on_a_unit / pace.resident_blocks) * (round_latency + lone_cycles * instructions);
        // Memory is slower for short stretches of a row.
        const double stretch = float_bytes(scan.u.first.dtype) * (run_tokens << doublings);
        const double cost = launch_cost + overlapped(rounds * overlapped(issue, latency) / cycles_per_microsecond,
                                                     bytes * (1 + 48 / stretch) / rates_of(device).memory_bytes);
        if (cost < best.cost) best = {channels, cost};
    }
    return best;
}

} // namespace

template <int WaveSize>
struct ForwardRuns {
    using Arch = Wave<WaveSize>;

    static RunSchedule schedule(const Device& device, const Scan& scan) {
        return schedule_runs(device, scan, {650, 190, 12, scan.z.present() ? 4.0 : 3.0, 2});
    }

    static Offer assess(const Device& device, const ForwardProblem& problem) {
        const char* refusal = run_refusal(problem);
        return refusal != nullptr ? Offer::refuse(refusal) : Offer::accept(schedule(device, problem).cost);
    }

    static void launch(const Queue& queue, const ForwardProblem& problem, void* /*workspace*/) {
        const Partition partition = problem.partition(schedule(queue.device, problem).slab_channels);
        dispatch_float_type(problem.u.first.dtype, [&]<class T>(T) {
            cw::launch<RunKernel<WaveSize, T>>(queue, {problem.sequences.count() * partition.slabs()},
                                               {problem, partition});
        });
        clear_idle_tokens(queue, problem);
    }
};

template <int WaveSize>
struct BackwardRuns {
    using Arch = Wave<WaveSize>;

    static RunSchedule schedule(const Device& device, const Scan& scan) {
        return schedule_runs(device, scan, {1300, 530, 20, scan.z.present() ? 7.0 : 5.0, 2});
    }

    static Offer assess(const Device& device, const BackwardProblem& problem) {
        if (const char* refusal = run_refusal(problem)) return Offer::refuse(refusal);
        const auto [channels, cost] = schedule(device, problem);
        return Offer::accept(cost, BackwardPlan(device, problem, problem.partition(channels)).layout.bytes());
    }

    static void launch(const Queue& queue, const BackwardProblem& problem, void* workspace) {
        const BackwardPlan plan(queue.device, problem,
                                problem.partition(schedule(queue.device, problem).slab_channels));
        BackwardProblem with_checkpoints = problem;
        with_checkpoints.checkpoints = plan.checkpoints(queue, workspace);
        dispatch_float_type(problem.u.first.dtype, [&]<class T>(T) {
            cw::launch<RunGradientKernel<WaveSize, T>>(queue, {plan.blocks()},
                                                       {with_checkpoints, plan.partition(), plan.partials(workspace)});
        });
        plan.finish(queue, workspace);
    }
};

void add_run_instances(Table<ForwardProblem>& table) { table.add_for_each_wave_size<ForwardRuns>("runs"); }

void add_run_instances(Table<BackwardProblem>& table) { table.add_for_each_wave_size<BackwardRuns>("runs"); }

} // namespace cw::ssm
