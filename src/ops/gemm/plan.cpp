#include "ops/gemm/plan.hpp"

#include "dispatch/workspace.hpp"

namespace cw::gemm {
namespace {

constexpr int64_t most_packed_bytes = int64_t{INT32_MAX} * chunk_bytes;

// An operand as lines of neighbouring elements.
struct Lines {
    int64_t count;
    int64_t length;
    int64_t stride;
    int64_t element_stride;
};

Lines lines_of(const MatrixView& view, Major major) {
    if (major == Major::k) return {view.outer, view.depth, view.outer_stride, view.k_stride};
    return {view.depth, view.outer, view.k_stride, view.outer_stride};
}

bool readable(const MatrixView& view, Major major, int element_bytes, const KernelProfile& kernel) {
    const Lines lines = lines_of(view, major);
    const int elements = chunk_bytes / element_bytes;
    if ((lines.element_stride != 1 && lines.length != 1) || (lines.stride < lines.length && lines.count != 1) ||
        (lines.stride | view.batch_stride) % elements != 0 || !is_aligned(view.data, chunk_bytes)) {
        return false;
    }
    if (kernel.access == Access::boxes) return std::max(lines.stride, view.batch_stride) * element_bytes >> 40 == 0;
    const int tile_lines = major == Major::k ? std::max(kernel.tile.m, kernel.tile.n) : kernel.tile.k;
    return lines.length % elements == 0 &&
           std::min<int64_t>(lines.count, tile_lines) * lines.stride * element_bytes < window_bytes;
}

// Returns a refusal, or null.
const char* plan_operand(PlannedOperand& operand, const Problem& problem, const KernelProfile& kernel,
                         bool takes_outer_major, WorkspaceLayout& workspace) {
    const int element_bytes = float_bytes(problem.dtype);
    MatrixView& view = operand.view;
    if (kernel.access == Access::elements || readable(view, Major::k, element_bytes, kernel)) return nullptr;
    if (takes_outer_major && view.outer_stride == 1 && view.k_stride != 1) operand.major = Major::outer;
    if (readable(view, operand.major, element_bytes, kernel)) return nullptr;

    // Long lines start on a cache line, so that a step never straddles two.
    const Lines lines = lines_of(view, operand.major);
    const int64_t length = round_up(lines.length, chunk_bytes / element_bytes);
    const int64_t pitch = length * element_bytes < step_bytes ? length : round_up(length, step_bytes / element_bytes);
    const int64_t batches = view.batch_stride != 0 ? problem.batches : 1;
    const int64_t bytes = batches * lines.count * pitch * element_bytes;
    if (bytes > most_packed_bytes) return "an operand needs a packed copy of 32 GiB or more";

    operand.pack = {view.data,    nullptr,           batches,      lines.count,
                    lines.length, view.batch_stride, lines.stride, lines.element_stride,
                    pitch};
    operand.pack_offset = workspace.add(bytes);
    const int64_t batch_stride = batches > 1 ? lines.count * pitch : 0;
    view = operand.major == Major::k ? MatrixView{nullptr, view.outer, length, batch_stride, pitch, 1}
                                     : MatrixView{nullptr, length, view.depth, batch_stride, 1, pitch};
    return readable(view, operand.major, element_bytes, kernel) ? nullptr : "a tile of an operand spans 2 GiB or more";
}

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
                bytes(1, a.outer, b.outer, epilogue.d.first.dtype)};
}

double packing_cost(const Device& device, const PackJob& job, int element_bytes) {
    // A read that is not along a line fetches a sector for each element.
    const double traffic = job.element_stride <= 1 ? 2 : 8;
    return traffic * static_cast<double>(job.batches * job.lines * job.pitch * element_bytes) /
           rates_of(device).memory_bytes;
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
    if (refusal == nullptr) refusal = plan_operand(plan.a, problem, kernel, kernel.takes_outer_major_a, workspace);
    if (refusal == nullptr) refusal = plan_operand(plan.b, problem, kernel, true, workspace);
    if (refusal != nullptr) return plan;

    plan.offer.cost = plan.tiles.cost;
    if (workspace.bytes() != 0) {
        const int element_bytes = float_bytes(problem.dtype);
        plan.offer.cost += launch_cost + packing_cost(device, plan.a.pack, element_bytes) +
                           packing_cost(device, plan.b.pack, element_bytes);
    }
    plan.partials_offset = workspace.add(plan.tiles.partial_bytes);
    plan.offer.workspace_bytes = workspace.bytes();
    return plan;
}

} // namespace cw::gemm
