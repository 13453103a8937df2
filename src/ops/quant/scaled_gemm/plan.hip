#include "ops/quant/scaled_gemm/problem.hpp"
#include "platform/device/next_launch.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::quant {

// Copies A for a kernel that widens B. A thread writes a run.
struct WidenRows : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 128;

    struct Params {
        CodedView a;
        uint16_t* destination;
        int64_t runs; // of a row
        KOrder order;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        admit_next_launch();
        const int64_t index = block * threads + thread_index(), row = index / params.runs;
        if (row >= params.a.outer) return;
        write_widened_run(line_format(params.a), params.a.line(0, row), (index - row * params.runs) * widened_run,
                          params.order, params.destination + index * widened_run);
    }
};

namespace {

void widen_rows(ProductPlanner& planner, CodedView& a) {
    const int64_t depth = round_up(a.values(), step_depth<Half>), runs = depth / widened_run;
    auto* const copy = planner.reserve<uint16_t>(a.outer * depth);
    planner.add_cost(launch_cost +
                     planner.memory_time((is_code(a.dtype) ? 16 : 4) * static_cast<double>(a.outer * depth)));
    if (const Queue* queue = planner.queue())
        launch<WidenRows>(*queue, {divide_up(a.outer * runs, WidenRows::threads)},
                          {a, copy, runs, planner.order_of_k()});
    a = {{copy, a.dtype == CW_F16 ? CW_F16 : CW_BF16, a.outer, depth, 0, depth, 1}};
}

} // namespace

const char* plan(Planner<ScaledProblem::Arguments>& planner, const ScaledProblem& problem) {
    ScaledProblem::Arguments arguments{problem.a, problem.b, {}, problem.epilogue};
    auto& [a, b, schedule, epilogue] = arguments;
    if (const char* refusal = planner.choose_coded_types(a.format(), b.format())) return refusal;
    const KernelProfile& kernel = planner.kernel();
    if (kernel.b.widens) {
        if (a.outer >= schedule_limit || a.values() >= schedule_limit) return "a size is 2^30 or more";
        if (!b.coding.has_near_blocks()) return "a line's scales span 2 GiB or more";
        if (is_code(a.dtype) || planner.order_of_k() != KOrder::plain || !planner.reads_in_place(a, Side::a))
            widen_rows(planner, a);
    }
    // The FMA unit steps through values, and the others through bytes.
    MatrixView decoded = a;
    decoded.depth = a.values();
    MatrixView& rows = kernel.access == Access::elements ? decoded : a;
    if (const char* refusal = planner.plan_matrices(rows, b, 1, epilogue.dense, schedule)) return refusal;
    planner.multiply(arguments);
    return nullptr;
}

} // namespace cw::quant
