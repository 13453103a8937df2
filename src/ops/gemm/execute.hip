// The launches around every instance's own: packing before, and the sum of split tiles after.
#include "dispatch/workspace.hpp"
#include "ops/gemm/plan.hpp"
#include "tile/product/pack.hpp"
#include "tile/product/partials.hpp"

namespace cw::gemm {

void execute(const Queue& queue, const Problem& problem, const KernelProfile& kernel, Split split, void* workspace,
             Multiply multiply) {
    Plan plan = make_plan(queue.device, problem, kernel, split);
    plan.partials.slots = workspace_part<float>(workspace, plan.partials_offset);
    plan.a.place(workspace);
    plan.b.place(workspace);

    (problem.dtype == CW_F32 ? pack_operands<uint32_t> : pack_operands<uint16_t>)(queue, plan.a.pack, plan.b.pack);
    multiply(queue, problem, plan);
    reduce_partials(queue, plan.tiles.schedule, plan.partials, problem.epilogue);
}

} // namespace cw::gemm
