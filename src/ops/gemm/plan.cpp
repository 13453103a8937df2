#include "ops/gemm/problem.hpp"

namespace cw::gemm {
namespace {

const char* plan_batches(Planner<Problem::Arguments>& planner, const Problem& problem, int64_t first, int64_t count) {
    Problem::Arguments arguments{problem.a, problem.b, {}, problem.epilogue};
    auto& [a, b, schedule, epilogue] = arguments;
    if (first != 0) {
        for (MatrixView* view : {&a, &b}) {
            view->data = static_cast<const char*>(view->data) + first * view->batch_stride * view->element_bytes();
        }
        for (OutputMatrix* matrix : {&epilogue.d, &epilogue.c, &epilogue.bias}) matrix->first = matrix->at(first, 0, 0);
    }
    if (const char* refusal = planner.plan_matrices(a, b, count, epilogue, schedule)) return refusal;
    planner.multiply(arguments);
    return nullptr;
}

} // namespace

const char* plan(Planner<Problem::Arguments>& planner, const Problem& problem) {
    if (const char* refusal = planner.choose_types(problem.a.format(), problem.b.format())) return refusal;
    const KernelProfile& kernel = planner.kernel();
    if (kernel.access != Access::elements || planner.split() != Split::none) {
        return plan_batches(planner, problem, 0, problem.batches);
    }

    // These instances need no workspace, and take as many batches at a time as a schedule can count.
    const int64_t tiles = divide_up(problem.a.outer, kernel.m) * divide_up(problem.b.outer, kernel.n);
    const int64_t most = std::clamp<int64_t>((schedule_limit - 1) / tiles, 1, problem.batches);
    const char* refusal = plan_batches(planner, problem, 0, most);
    planner.add_cost(planner.offer().cost * static_cast<double>(problem.batches - most) / static_cast<double>(most));
    for (int64_t first = most; first < problem.batches && planner.queue() != nullptr; first += most) {
        plan_batches(planner, problem, first, std::min(most, problem.batches - first));
    }
    return refusal;
}

} // namespace cw::gemm
