#include "ops/gemm/plan.hpp"

#include "dispatch/workspace.hpp"

namespace cw::gemm {
namespace {

const char* refusal_of(const Problem& problem, const KernelProfile& kernel) {
    const bool is_f32 = problem.dtype == CW_F32;
    if (kernel.inputs == Inputs::sixteen_bit && is_f32) return "it takes f16 and bf16 only";
    if (kernel.inputs == Inputs::f32 && !is_f32) return "it takes f32 only";
    if (kernel.access == Access::elements) return nullptr;
    if (problem.a.depth == 0) return "k or alpha is 0";
    if (std::max({problem.a.outer, problem.b.outer, problem.a.depth}) >= schedule_limit)
        return "a size is 2^30 or more";
    return nullptr;
}

ProductSize size_of(const Device& device, const Problem& problem, const KernelProfile& kernel) {
    const auto bytes = [&](int64_t batch_stride, int64_t rows, int64_t columns, cw_dtype dtype) {
        return static_cast<double>(batch_stride != 0 ? problem.batches : 1) * static_cast<double>(rows) *
               static_cast<double>(columns) * float_bytes(dtype);
    };
    const auto& [dtype, batches, a, b, epilogue] = problem;
    const Rates rates = rates_of(device);
    return {batches,
            a.outer,
            b.outer,
            a.depth,
            static_cast<double>(float_bytes(dtype)),
            kernel.on_matrix_cores && dtype != CW_F32 ? rates.matrix_flops : rates.f32_flops,
            bytes(a.batch_stride, a.outer, a.depth, dtype) + bytes(b.batch_stride, b.outer, b.depth, dtype) +
                bytes(1, a.outer, b.outer, epilogue.d.first.dtype),
            splits_cache_lines(a, float_bytes(dtype)) || splits_cache_lines(b, float_bytes(dtype))};
}

} // namespace

Plan make_plan(const Device& device, const Problem& problem, const KernelProfile& kernel, Split split) {
    Plan plan{{}, {problem.a, Major::k, {}}, {problem.b, Major::k, {}}, {}, {nullptr, kernel.tile.m, kernel.tile.n}};
    const char*& refusal = plan.offer.refusal;
    WorkspaceLayout workspace;

    refusal = refusal_of(problem, kernel);
    if (refusal == nullptr) {
        plan.tiles = plan_tiles(device, kernel.tile, size_of(device, problem, kernel), split);
        refusal = plan.tiles.refusal;
    }
    const int element_bytes = float_bytes(problem.dtype);
    const OperandReader reader{kernel.access, kernel.tile, element_bytes};
    if (refusal == nullptr) refusal = plan.a.prepare(reader, problem.batches, kernel.takes_outer_major_a, workspace);
    if (refusal == nullptr) refusal = plan.b.prepare(reader, problem.batches, true, workspace);
    if (refusal != nullptr) return plan;

    plan.offer.cost = plan.tiles.cost + packing_cost(device, plan.a.pack, plan.b.pack, element_bytes);
    plan.partials_offset = workspace.add(plan.tiles.partial_bytes);
    plan.offer.workspace_bytes = workspace.bytes();
    return plan;
}

} // namespace cw::gemm
