#include "ops/quant/weight_only_gemm/problem.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::quant {

// Copies the activations into the weights' order. A thread writes a chunk.
struct ReorderActivations : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;
    static constexpr int length = per_chunk<uint16_t>;

    struct Params {
        Activations a;
        uint16_t* destination;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const int64_t first = (block * threads + thread_index()) * length;
        const int64_t row = first / params.a.depth;
        if (row >= params.a.outer) return;
        Vector<uint16_t, length> chunk;
        CW_UNROLL
        for (int index = 0; index < length; ++index)
            chunk[index] = params.a.bits_at(row, first - row * params.a.depth + index);
        store(params.destination + first, chunk);
    }
};

namespace {

void reorder(ProductPlanner& planner, Activations& a) {
    using Kernel = ReorderActivations;
    const int64_t elements = a.outer * a.depth;
    auto* const copy = planner.reserve<uint16_t>(elements);
    planner.add_cost(launch_cost + planner.memory_time(8 * static_cast<double>(elements)));
    if (const Queue* queue = planner.queue()) {
        launch<Kernel>(*queue, {divide_up(elements, Kernel::threads * Kernel::length)}, {a, copy});
    }
    a.data = copy;
    a.outer_stride = a.depth;
    a.k_stride = 1;
}

} // namespace

const char* plan(Planner<WeightOnlyProblem::Arguments>& planner, const WeightOnlyProblem& problem) {
    const Device& device = planner.device();
    WeightOnlyProblem::Arguments arguments{{problem.a, problem.weights}, problem.weights, {}, problem.epilogue};
    auto& [a, weights, schedule, epilogue] = arguments;
    if (weights.layout != layout_for(device.target)) {
        fail(CW_INVALID_ARGUMENT, "descriptor.layout is %d: %s needs %d, so pack the weights again on it",
             static_cast<int>(weights.layout), device.architecture.c_str(),
             static_cast<int>(layout_for(device.target)));
    }
    if (const char* refusal = planner.choose_types(a.format(), weights.format())) return refusal;
    const bool is_tuned = planner.kernel().access != Access::elements; // the other follows the weights' order itself
    if (is_tuned && (weights.k == 0 || weights.depth == 0)) return "k is 0";
    if (is_tuned && a.outer >= schedule_limit) return "m is 2^30 or more";

    if (weights.reordered) a.depth = weights.depth;
    const double bytes = static_cast<double>(weights.order_offset) +
                         2 * static_cast<double>(a.outer) * static_cast<double>(weights.k + weights.n);
    if (const char* refusal = planner.deal_tiles({1, a.outer, weights.n, a.depth, bytes}, planner.split(), schedule)) {
        return refusal;
    }
    if (is_tuned && weights.reordered) reorder(planner, a);
    if (const char* refusal = planner.make_readable(a, Side::a)) return refusal;
    planner.multiply(arguments);
    return nullptr;
}

} // namespace cw::quant
